import gzip
import json

import pytest

from laya_mlx.engine.model_runner import ModelRunner
from laya_mlx.serve.body import zstd
from laya_mlx.serve.middleware import OPEN
from tests.support.serving import ASK, KEY, running, spawned

SECRET = "Zebrafinken"
# Reports at exit whatever the process did to reach another, from its first import on.
WATCH = """
import atexit, sys
seen, ways = [], ("connect", "sendto", "sendmsg", "getaddrinfo", "gethostbyname", "gethostbyaddr")
sys.addaudithook(lambda event, _: event in [f"socket.{way}" for way in ways] and seen.append(event))
atexit.register(lambda: print("Connections opened:", seen, file=sys.stderr))
"""


@pytest.fixture(scope="module")
def http(checkpoint):
    with running(checkpoint, allow_host=("Laya.test",), max_body=4096) as http:
        yield http


@pytest.mark.parametrize(
    ("headers", "status"),
    [
        ({"host": "localhost:8000"}, 200),
        ({"host": "[::1]:8000", "origin": "http://[::1]:8000"}, 200),
        ({"host": "laya.test"}, 200),
        ({"origin": "https://laya.test"}, 200),
        ({"host": "page.test", "origin": "http://page.test"}, 403),
        ({"host": "localhost.page.test"}, 403),
        ({"host": "0.0.0.0:8000"}, 403),
        ({"origin": "http://page.test"}, 403),
        ({"origin": "http://127.0.0.1:1"}, 403),
        ({"origin": "null"}, 403),
    ],
)
def test_a_page_elsewhere_cannot_use_it(http, headers, status):
    response = http.post("/v1/systemone", json=ASK, headers=headers)
    assert response.status_code == status and "access-control-allow-origin" not in response.headers


def test_a_key_guards_all_but_the_page_and_a_bare_health(checkpoint):
    with running(checkpoint, api_key=KEY) as http:
        for path in (
            "/v1/systemone",
            "/v1/systemone/batch",
            "/predict",
            "/v1/models",
            "/metrics",
            "/playground.json",
        ):
            for given in (b"", b"Bearer wrong", b"Bearer \xe9", f"Basic {KEY}".encode()):
                assert http.get(path, headers={"authorization": given}).status_code == 401
        assert http.get("/").status_code == 200
        assert http.get("/health").json() == {"status": "ready", "contractVersion": 1}
        http.headers.update({"authorization": f"Bearer {KEY}", "host": "laya:8000"})
        assert http.get("/health").json()["loaded"] == [str(checkpoint)]
        assert http.post("/predict", json=ASK).status_code == 200
        assert http.post("/predict", json=ASK, headers={"origin": "http://page.test"}).status_code == 403


def test_bodies_are_bounded_before_and_after_decompression(http):
    large = json.dumps(ASK).encode() + b" " * 2**20
    for body, encoding in [
        (large[:4097], "identity"),
        (iter([large[:4000], large[4000:4097]]), "identity"),
        (zstd.compress(large), "zstd"),
        (gzip.compress(large), "gzip"),
    ]:
        assert (
            http.post("/v1/systemone", content=body, headers={"content-encoding": encoding}).status_code
            == 413
        )
    assert http.post("/v1/systemone", content=large[:4096]).status_code == 200


def test_a_fault_in_the_server_is_reported_without_its_message(http, monkeypatch, caplog):
    def fail(self, rows):
        raise RuntimeError(SECRET)

    with monkeypatch.context() as patch:
        patch.setattr(ModelRunner, "__call__", fail)
        response = http.post("/v1/systemone", json=ASK)
    assert response.status_code == 500 and "RuntimeError" in caplog.text
    assert SECRET not in response.text + caplog.text
    assert http.post("/v1/systemone", json=ASK).status_code == 200


def test_no_connection_is_opened_and_no_state_is_repeated(checkpoint, tmp_path):
    models = f"english={checkpoint},multilingual={checkpoint}"
    ask = ASK | {"state": {SECRET: f"Wo sind die {SECRET}?"}}
    flags = ["--models", models, "--log-level", "debug", "--log", tmp_path / "log.db"]
    with spawned(*flags, prelude=WATCH) as http:
        assert http.post(f"/v1/systemone?state={SECRET}", json=ask | {"explain": True}).status_code == 200
        assert all(http.get(path).is_success for path in (*OPEN, "/v1/models", "/playground.json"))
        refused = [
            http.post("/v1/systemone", json=ask | {"model": "typed-decisions"}),
            http.post("/v1/systemone", json=ask | {"model": "someone/model"}),
            http.post("/v1/systemone", json={"state": SECRET}),
            http.post("/v1/systemone", json=ask | {"overflow": "error", "max_len": 16}),
            http.post("/v1/systemone/batch", json=ask | {"states": SECRET}),
            http.post("/predict", content=f'{{"state": "{SECRET}'),
            http.post("/predict", content=f'{{"state": {{"{SECRET}": 1, "{SECRET}": 2}}}}'),
            http.get(f"/{SECRET}"),
        ]
        assert all(one.is_client_error and SECRET not in one.text for one in refused)
        assert SECRET not in http.get("/metrics").text
        http.process.terminate()
        said = http.process.stderr.read()
    assert "/v1/systemone 200" in said and SECRET not in said
    assert said.endswith("Connections opened: []\n")
    assert SECRET.encode() not in (tmp_path / "log.db").read_bytes()
