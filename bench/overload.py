"""Send heavy requests of each shape to a server of its own, and watch its memory and `/health`. For Linux."""

import asyncio
import gzip
import json
import os
import random
import re
import subprocess
import sys
import time
from collections import Counter
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from http.client import HTTPConnection
from multiprocessing import get_context
from pathlib import Path
from typing import Any

import click

_NOUL = {"type": "noul", "instructions": "Is it late?"}


def _text(characters: int, alphabet: str = "abcdefghijklmnopqrstuvwxyz    ") -> str:
    return "".join(random.Random(0).choices(alphabet, k=characters))


def _choice(options: int) -> dict[str, Any]:
    return {"type": "choice", "instructions": "Which?", "criteria": list(map(str, range(options)))}


def _post(value: dict[str, Any], zipped: bool = False, chunk: int = 0) -> bytes:
    body = json.dumps({"questions": {"q": _NOUL}} | value, ensure_ascii=False, separators=(",", ":")).encode()
    route = "/v1/systemone/batch" if "states" in value else "/v1/systemone"
    head = f"POST {route} HTTP/1.1\r\nHost: localhost\r\n"
    if zipped:
        body, head = gzip.compress(body), head + "Content-Encoding: gzip\r\n"
    if chunk:
        parts = [body[start : start + chunk] for start in range(0, len(body), chunk)]
        body = b"".join(b"%x\r\n%b\r\n" % (len(part), part) for part in [*parts, b""])
    return (
        f"{head}{'Transfer-Encoding: chunked' if chunk else f'Content-Length: {len(body)}'}\r\n\r\n".encode()
        + body
    )


_EMOJI = "".join(map(chr, range(0x1F600, 0x1F650)))
SHAPES: dict[str, Callable[[], bytes]] = {
    "options": lambda: _post({"state": _text(100_000), "questions": {"q": _choice(4096)}}),
    "questions": lambda: _post(
        {"state": _text(1500), "questions": dict.fromkeys(map(str, range(4096)), _NOUL)}
    ),
    "batch": lambda: _post({"states": list(map(str, range(1024))), "questions": {"q": _choice(800)}}),
    "long": lambda: _post({"state": _text(1_000_000)}),
    "emoji": lambda: _post({"state": _text(500_000, _EMOJI), "overflow": "truncate"}),
    "narrow": lambda: _post(
        {"state": _text(1500), "questions": {"q": _choice(300)}, "max_len": 32, "head_max_len": 1}
    ),
    "explain": lambda: _post({"state": _text(50_000), "questions": {"q": _choice(500)}, "explain": True}),
    "values": lambda: _post({"state": [[]] * 60_000}, zipped=True),
    "bomb": lambda: _post({"state": [[]] * 690_000}, zipped=True),
    "invalid": lambda: _post(
        {"state": "a", "questions": {"q": {"type": "score", "criteria": [1] * 130_000}}}
    ),
    "stalled": lambda: _post({"state": "a" * 2_000_000})[:-1],
    "chunks": lambda: _post({"state": _text(20_000)}, chunk=1),
    "small": lambda: _post({"state": "late", "questions": dict.fromkeys(map(str, range(60)), _NOUL)}),
}


def _send(port: int, shape: str, count: int, seconds: float) -> Counter[str]:
    request = SHAPES[shape]()

    async def one() -> str:
        reader, writer = await asyncio.open_connection("127.0.0.1", port)
        writer.write(request)
        try:
            return (await asyncio.wait_for(reader.readline(), seconds))[9:12].decode()
        except TimeoutError:
            return "waiting"
        finally:
            writer.transport.abort()

    async def everyone() -> list[str]:
        return await asyncio.gather(*(one() for _ in range(count)))

    return Counter(asyncio.run(everyone()))


def _megabytes(pid: int, field: str) -> int:
    return int(re.findall(rf"{field}:\s+(\d+)", Path(f"/proc/{pid}/status").read_text())[0]) // 1024


def _health(port: int, pid: int) -> tuple[float, float]:
    """Milliseconds by the clock, and of the server's CPU time, which other programs disturb less."""
    cpu_clock = ~pid << 3 | 2  # what clock_getcpuclockid gives
    cpu = time.clock_gettime(cpu_clock)
    started, connection = time.perf_counter(), HTTPConnection("127.0.0.1", port)
    connection.request("GET", "/health")
    assert connection.getresponse().status == 200
    connection.close()
    return 1000 * (time.perf_counter() - started), 1000 * (time.clock_gettime(cpu_clock) - cpu)


@click.command()
@click.option("--model", required=True, help="A checkpoint that answers any question.")
@click.option("--requests", default=200, show_default=True)
@click.option("--seconds", default=10.0, show_default=True, help="How long each client waits.")
@click.argument("shapes", nargs=-1, type=click.Choice(list(SHAPES)))
def main(model: str, requests: int, seconds: float, shapes: tuple[str, ...]) -> None:
    """One server takes every shape in turn. Memory is the peak beyond the warm server's."""
    command = [sys.executable, "-m", "laya_mlx", "serve", "--model", model, "--port", "0"]
    with (
        subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as server,
        ProcessPoolExecutor(1, get_context("spawn"), os.nice, (10,)) as clients,
    ):
        try:
            ready = next(line for line in server.stderr or () if line.startswith("Ready"))
            port, warm = int(re.findall(r":(\d+)/", ready)[-1]), _megabytes(server.pid, "VmRSS")
            for shape in shapes or SHAPES:
                Path(f"/proc/{server.pid}/clear_refs").write_text("5")  # resets the peak
                sending, waits = clients.submit(_send, port, shape, requests, seconds), []
                while not sending.done():
                    waits.append(_health(port, server.pid))
                    time.sleep(0.02)
                clock, cpu = map(sorted, zip(*waits, strict=True))
                click.echo(
                    f"{shape:10}{_megabytes(server.pid, 'VmHWM') - warm:5} MB   /health: median "
                    f"{clock[len(clock) // 2]:3.0f} ms, worst {clock[-1]:4.0f} (CPU {cpu[-1]:3.0f})   "
                    f"{dict(sending.result())}"
                )
        finally:
            server.kill()


if __name__ == "__main__":
    main()
