import os
import plistlib
import shutil
import socket
import subprocess
import sys

import pytest

from tests.support.serving import ASK, KEY, client, ready_url, spawned


def test_upstreams_variables_take_effect(checkpoint):
    env = {
        "LAYA_HOST": "localhost",
        "LAYA_API_KEY": KEY,
        "LAYA_DEVICE": "cpu",
        "LAYA_MODELS": f"english={checkpoint},multilingual={checkpoint},typed={checkpoint}",
        "LAYA_DEFAULT_MODEL": "en",
        "LAYA_AUTO_TASK": "1",
        "LAYA_JEV_STRICT": "true",
        "LAYA_ROOT_PATH": "/laya",
    }
    workflow = dict.fromkeys(
        ["action", "needs_review", "outcome", "risk", "urgency"], ASK["questions"]["refund"]
    )
    with spawned(env=env) as http:
        assert http.base_url.port != 8000 and http.get("/health").status_code == 200
        assert http.post("/v1/systemone", json=ASK).status_code == 401
        http.headers["authorization"] = f"Bearer {KEY}"
        found = http.post("/v1/systemone", json=ASK | {"state": "42"})
        assert found.json()["model"] == "english" and "x_" not in found.text
        assert list(found.json()["usage"]) == ["input_tokens", "output_tokens"]
        assert http.post("/predict", json=ASK | {"questions": workflow}).json()["model"] == "typed-decisions"
        assert http.get("/health").json()["device"] == "cpu"
        assert http.get("/openapi.json").json()["servers"] == [{"url": "/laya"}]


def test_a_model_that_cannot_load_ends_the_server_with_the_reason(checkpoint):
    env = os.environ | {"LAYA_DEVICE": "abacus", "LAYA_PRELOAD": "0"}
    command = [sys.executable, "-m", "laya_mlx", "serve", "--port", "0", "--model", checkpoint]
    ended = subprocess.run(command, env=env, capture_output=True, text=True)
    assert ended.returncode == 1 and "Traceback" not in ended.stderr
    assert "unknown device 'abacus'" in ended.stderr and "LAYA_PRELOAD has no effect" in ended.stderr


def test_a_port_in_use_is_named(cli):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        port = taken.getsockname()[1]
        assert f"cannot listen on port {port}" in cli("serve", "--port", port).output


@pytest.mark.parametrize(
    ("flags", "env", "reason"),
    [
        (["--host", "0.0.0.0"], {}, "needs an API key"),
        (["--host", ""], {"LAYA_API_KEY": ""}, "needs an API key"),
        ([], {"LAYA_HOST": "::"}, "needs an API key"),
        (["--api-key-file", os.devnull], {}, "one word"),
        ([], {"LAYA_MAX_CONCURRENT": "0"}, "--max-concurrent"),
        (["--log-states"], {}, "needs --log"),
        (["--fallback", "english"], {}, "need --model"),
        ([], {"LAYA_API_KEY": KEY}, "--api-key-file"),
        (["--log", "a\nb"], {}, "control character"),
    ],
)
def test_refused_settings(cli, monkeypatch, flags, env, reason):
    for name, value in env.items():
        monkeypatch.setenv(name, value)
    refused = cli("serve", *flags, "--print-service")
    assert refused.exit_code != 0 and reason in refused.output


def test_the_launchd_jobs_command_serves(cli, checkpoint, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "key").write_text(KEY + "\n")
    flags = ["--model", checkpoint, "--api-key-file", "key", "--log", "a & <b>.db", "--log-states"]
    with monkeypatch.context() as patch:
        patch.setenv("LAYA_PORT", "0")
        text = cli("serve", *flags, "--print-service", "launchd").output
    job = plistlib.loads(text.encode())
    assert KEY not in text and job["SoftResourceLimits"]["NumberOfFiles"] > 4 * 256
    with subprocess.Popen(
        job["ProgramArguments"], cwd=job["WorkingDirectory"], stderr=subprocess.PIPE, text=True
    ) as process:
        try:
            with client(ready_url(process)) as http:
                assert http.post("/predict", json=ASK).status_code == 401
                assert http.post("/predict", json=ASK, headers={"authorization": f"Bearer {KEY}"}).is_success
        finally:
            process.kill()
    assert ASK["state"] in cli("log", "list", "a & <b>.db").output


def test_systemd_accepts_the_unit(cli, tmp_path):
    text = cli("serve", "--log", 'my "$HOME" 5%.db', "--print-service", "systemd").output
    assert f'ExecStart="{sys.executable}" "-m" "laya_mlx" "serve" "--log=my \\"$$HOME\\" 5%%.db"\n' in text
    assert "kill -HUP ${MAINPID}" in text and "LimitNOFILE=10240" in text
    if not shutil.which("systemd-analyze"):
        pytest.skip("systemd-analyze is not installed")
    (unit := tmp_path / "laya-mlx.service").write_text(text)
    checked = subprocess.run(["systemd-analyze", "verify", unit], capture_output=True, text=True)
    assert checked.returncode == 0 and "laya-mlx.service" not in checked.stderr


def test_a_service_keeps_its_cache_and_stays_offline_but_holds_no_token(cli, monkeypatch):
    for name, value in {"HF_HOME": "/my $5% models", "HF_HUB_OFFLINE": "1", "HF_TOKEN": KEY}.items():
        monkeypatch.setenv(name, value)
    job, unit = (cli("serve", "--print-service", kind).output for kind in ("launchd", "systemd"))
    kept = plistlib.loads(job.encode())["EnvironmentVariables"]
    assert (kept["HF_HOME"], kept["HF_HUB_OFFLINE"]) == ("/my $5% models", "1")
    assert 'Environment="HF_HOME=/my $5%% models"' in unit and KEY not in job + unit
