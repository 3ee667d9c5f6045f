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

DRIVER = """
import sys
import ray
from ray._private.state import actors
from laya_mlx.cli import main

cluster = ray.init(address="local", num_cpus=2, num_gpus=0, include_dashboard=False,
                   object_store_memory=80 * 2**20, _temp_dir=sys.argv[1])
main([*sys.argv[2:], "--ray", cluster.address_info["gcs_address"]], standalone_mode=False)
print("workers:", sum("_Worker" in actor["ActorClassName"] for actor in actors().values()))
ray.shutdown()
"""


def on_ray(tmp_path, checkpoint, source, *more):
    # Without this file Ray asks the clouds' metadata addresses where it is, even with usage stats off.
    (tmp_path / "ray_bootstrap_config.yaml").write_text("{}")
    settings = {
        "HOME": str(tmp_path),
        "RAY_USAGE_STATS_ENABLED": "0",
        "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",  # on any system: loopback, and no route lookup
        "RAY_memory_monitor_refresh_ms": "0",  # other programs' memory must not end the workers
        "PYTHONPATH": str(Path(__file__).parents[2]),
    }
    arguments = ["label", source, "-m", os.path.relpath(checkpoint, tmp_path), "-q", "questions.json"]
    with tempfile.TemporaryDirectory(
        dir="/tmp", ignore_cleanup_errors=True
    ) as short:  # sockets need short paths
        done = subprocess.run(
            [
                sys.executable,
                "-c",
                DRIVER,
                short,
                *arguments,
                *more,
                "--dtype",
                "float32",
                "-o",
                "ray.jsonl",
                "--workers=2",
            ],
            cwd=tmp_path,
            env=os.environ | settings,
            capture_output=True,
            text=True,
        )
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


@pytest.mark.parametrize("address", ["127.0.0.1:1", "local"])
def test_ray_starts_with_no_reports_and_no_cloud_look_up(monkeypatch, tmp_path, address):
    """No cluster starts: the stand-in runs the checks that a new cluster's head does, with no network."""
    from ray._common.usage import usage_lib

    from laya_mlx.labelling import cluster

    seen = []

    def init(address, **_):
        if address == "local":
            usage_lib.get_cluster_config_to_report(Path("~/ray_bootstrap_config.yaml").expanduser())
            assert os.environ["HF_HOME"] == HF_HOME
        seen.append(usage_lib.usage_stats_enabled())

    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.setenv("HF_HOME", "")
    monkeypatch.setenv("RAY_USAGE_STATS_ENABLED", "1")
    monkeypatch.setattr(usage_lib, "get_cloud_from_metadata_requests", lambda: seen.append("look-up"))
    monkeypatch.setattr(cluster.ray, "init", init)
    cluster.connect(address)
    assert seen == [False] and Path.home() == tmp_path
