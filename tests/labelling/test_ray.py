"""`label` on a real Ray cluster, which lives in a process of its own and stays on loopback."""

import importlib.util
import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest
from huggingface_hub.constants import HF_HOME

import laya_mlx
from laya_mlx.labelling.label import label_file
from tests.support.agreement import TEXTS, read, write

pytestmark = pytest.mark.skipif(not importlib.util.find_spec("ray"), reason="the ray extra is not installed")

# The cluster is the product's own `--ray local`, so it asks no cloud where it is: see the last test.
DRIVER = """
import os, sys
from ray._private.state import actors
from laya_mlx.cli import main

home = os.environ["HOME"]
main([*sys.argv[1:], "--ray", "local"], standalone_mode=False)
assert os.environ["HOME"] == home and "RAY_USAGE_STATS_ENABLED" not in os.environ
print("workers:", sum("_Worker" in actor["ActorClassName"] for actor in actors().values()))
"""


def on_ray(tmp_path, checkpoint, source, *more):
    arguments = ["label", source, "-m", os.path.relpath(checkpoint, tmp_path), "-q", "questions.json", *more]
    arguments += ["--dtype", "float32", "-o", "ray.jsonl", "--workers=2"]
    # Sockets need short paths.
    with tempfile.TemporaryDirectory(dir="/tmp", ignore_cleanup_errors=True) as short:
        settings = {
            "HOME": str(tmp_path),
            "RAY_TMPDIR": short,
            "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",  # on any system: loopback, and no route lookup
            "RAY_memory_monitor_refresh_ms": "0",  # other programs' memory must not end the workers
            "RAY_DEFAULT_OBJECT_STORE_MAX_MEMORY_BYTES": str(80 * 2**20),
            "PYTHONPATH": str(Path(__file__).parents[2]),
        }
        others = {name: value for name, value in os.environ.items() if not name.startswith("RAY_")}
        command = [sys.executable, "-c", DRIVER, *arguments]
        done = subprocess.run(command, cwd=tmp_path, env=others | settings, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done


def test_two_workers_resume_a_local_job_in_order(agent, checkpoint, questions, tmp_path):
    asked = {"refund": questions["refund"]}
    (tmp_path / "questions.json").write_text(json.dumps(asked))
    source = tmp_path / "in.jsonl"
    rows = [{"id": [n, str(n)][n % 2], "text": f"order {n}" * (n != 200)} for n in range(400)]
    source.write_text("".join(json.dumps(row) + "\n" for row in rows))
    label_file(agent, source, tmp_path / "local.jsonl", asked)

    def five_rows(agent, task, batches):
        yield task(agent, next(batches)[:5])
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        label_file(agent, source, tmp_path / "ray.jsonl", asked, workers=five_rows)

    done = on_ray(tmp_path, checkpoint, source)
    assert "workers: 2" in done.stdout
    assert "400 rows to ray.jsonl (5 in an earlier run)" in done.stderr and "1 of them" in done.stderr
    local, remote = ((tmp_path / name).read_text().splitlines() for name in ("local.jsonl", "ray.jsonl"))
    assert list(map(json.loads, remote)) == [pytest.approx(json.loads(row), abs=1.5e-4) for row in local]


def test_an_agreement_takes_many_rounds_on_the_same_two_workers(tmp_path):
    teacher = laya_mlx.load("starter")
    asked = {"lost": teacher.questions["lost_or_stolen"]}
    (tmp_path / "questions.json").write_text(json.dumps(asked))
    source = write(tmp_path / "in.jsonl", TEXTS)
    label_file(teacher, source, tmp_path / "local.jsonl", asked, agreement=0.9, embedder="starter")
    done = on_ray(tmp_path, teacher.checkpoint.folder, source, "--agreement=0.9", "--embedder=starter")
    assert "workers: 2" in done.stdout
    local, remote = (
        [(row["text"], row["lost"], row["lost_model"] == "student") for row in read(tmp_path / name)]
        for name in ("local.jsonl", "ray.jsonl")
    )
    assert remote == local and 0.5 * len(TEXTS) < sum(row[2] for row in remote) < len(TEXTS) - 256


def test_a_new_cluster_sends_no_reports_and_makes_no_cloud_look_up(monkeypatch, tmp_path):
    """No cluster starts: this runs the checks that a new cluster's head does, with the look-up replaced."""
    from ray._common.usage import usage_lib

    from laya_mlx.labelling.cluster import head_environment

    look_ups = []
    monkeypatch.setattr(usage_lib, "get_cloud_from_metadata_requests", lambda: look_ups.append(1) or "")
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.setenv("RAY_USAGE_STATS_ENABLED", "1")

    def head_starts():
        usage_lib.get_cluster_config_to_report(Path("~/ray_bootstrap_config.yaml").expanduser())
        return len(look_ups), usage_lib.usage_stats_enabled()

    before, environment = dict(os.environ), head_environment()
    assert os.environ == before and head_starts() == (1, True)
    for name in ("HOME", "RAY_USAGE_STATS_ENABLED"):
        monkeypatch.setenv(name, environment[name])
    assert head_starts() == (1, False) and environment["HF_HOME"] == HF_HOME
