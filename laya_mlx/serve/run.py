"""Listen at once, warm the models meanwhile, and on a signal finish what was accepted."""

import gc
import logging
import signal
import socket
import sys
import threading
from collections.abc import Callable
from contextlib import closing, nullcontext
from functools import partial

import uvicorn

from ..errors import LayaError
from .app import create_app
from .connection import Connection
from .models import Models
from .replies import logger
from .service import Service
from .settings import Settings

_DRAIN_SECONDS = 50  # within the minute that the service files allow


def serve(load: Callable[[], Models], settings: Settings) -> None:
    logging.basicConfig(format="%(message)s")
    logger.setLevel(settings.log_level.upper())
    sys.setswitchinterval(0.0005)  # the loop waits this long for a busy thread after each system call
    listener = listen(settings.host, settings.port)
    host, port = listener.getsockname()[:2]
    url = f"http://[{host}]:{port}" if ":" in host else f"http://{host}:{port}"
    service = Service(settings)
    server = http_server(service)
    failures: list[Exception] = []

    def warm() -> None:
        try:
            models = load()
            # A full collection stops every thread. So it is rare, and is spared what will never be freed.
            gc.freeze()
            gc.set_threshold(*gc.get_threshold()[:2], 2000)
            service.models = models
            logger.info("Ready with %s. The playground is at %s/", ", ".join(service.models.agents), url)
        except Exception as error:
            failures.append(error)
            server.should_exit = True

    # uvicorn raises a signal again once it has drained; with its handler still in place, the exit is clean.
    for number in (signal.SIGTERM, signal.SIGINT):
        signal.signal(number, server.handle_exit)
    logger.info("Listening on %s while the models load.", url)
    threading.Thread(target=warm, name="laya-warm", daemon=True).start()
    with closing(listener), service.log or nullcontext():
        server.run([listener])
    if failures:
        raise failures[0]


def listen(host: str, port: int) -> socket.socket:
    try:
        listener = socket.create_server(
            (host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET
        )
    except OSError as error:
        raise LayaError(f"cannot listen on port {port} of {host}: {error.strerror}") from None
    # Connections inherit this. Without it, a reply's body waits for its headers to be acknowledged.
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener


def http_server(service: Service) -> uvicorn.Server:
    config = uvicorn.Config(
        create_app(service),
        http=partial(Connection, seconds=service.settings.upload_seconds, turns=service.turns),  # type: ignore[arg-type]
        timeout_graceful_shutdown=_DRAIN_SECONDS,
        loop="asyncio",
        ws="none",
        lifespan="off",
        root_path=service.settings.root_path.rstrip("/"),
        proxy_headers=False,
        server_header=False,
        timeout_keep_alive=75,  # longer than clients keep a connection, so that they are the ones to close it
        access_log=False,  # a URL can hold a user's text
        log_config=None,
    )
    return uvicorn.Server(config)
