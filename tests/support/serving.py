"""Real servers on loopback: one on a thread of this process, or the command in a process of its own."""

import os
import re
import subprocess
import sys
import threading
import time
from contextlib import closing, contextmanager, nullcontext

import httpx

from laya_mlx.engine import scheduler
from laya_mlx.serve.app import create_app
from laya_mlx.serve.connections import Server, listen
from laya_mlx.serve.models import Models
from laya_mlx.serve.service import Service
from laya_mlx.serve.settings import Settings
from tests.support import tiny

ASK = {"model": "jev-latest", "state": "My card was charged twice", "questions": tiny.QUESTIONS}
KEY = "k3y-for-tests"


def client(url):
    return httpx.Client(base_url=url, timeout=120, trust_env=False)


@contextmanager
def running(model, **given):
    """A client, with the server's `url` and its `service` attached."""
    settings = Settings(**given)
    service = Service(settings)
    service.models = Models(model and str(model), {"dtype": "float32"}, settings)
    with closing(listen("127.0.0.1", 0)) as listener, service.log or nullcontext():
        url = f"http://127.0.0.1:{listener.getsockname()[1]}"
        server = Server(create_app(service), listener, settings)
        thread = threading.Thread(target=server.run, daemon=True)
        thread.start()
        try:
            with client(url) as http:
                http.url, http.service = url, service
                yield http
        finally:
            server.should_exit = True
            thread.join()


@contextmanager
def spawned(*arguments, env=None, prelude=""):
    """A client of `laya-mlx serve` once it is ready, with its `url` and its `process` attached."""
    code = f"{prelude}\nfrom laya_mlx.cli import main\nmain()"
    command = [sys.executable, "-c", code, "serve", *map(str, arguments)]
    env = {**os.environ, "LAYA_PORT": "0", **(env or {})}
    with subprocess.Popen(command, env=env, stderr=subprocess.PIPE, text=True) as process:
        try:
            url = ready_url(process)
            with client(url) as http:
                http.url, http.process = url, process
                yield http
        finally:
            process.kill()


def ready_url(process):
    said = ""
    for line in process.stderr:
        said += line
        if found := re.match(r"Ready .* (http://\S+)/", line):
            return found[1]
    raise AssertionError(f"the server ended before it was ready:\n{said}")


@contextmanager
def engine_held():
    """Nothing runs on this process's engine until the block ends."""
    entered, release = threading.Event(), threading.Event()
    scheduler.call(lambda: (entered.set(), release.wait()))
    entered.wait()
    try:
        yield
    finally:
        release.set()


def queued():
    """How many calls wait for this process's engine."""
    return sum(not job.future.done() for job in list(scheduler._scheduler.jobs))


def until(condition):
    """The suite's own timeout is the only deadline."""
    while not condition():
        time.sleep(0.01)
