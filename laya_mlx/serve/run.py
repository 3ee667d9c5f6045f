"""Listen at once and load the models meanwhile. SIGHUP loads them again, and SIGTERM stops cleanly."""

import logging
import signal
import threading
from collections.abc import Callable
from contextlib import closing, nullcontext
from queue import SimpleQueue

from .app import create_app
from .connections import Server, allow_open_files, listen
from .models import Models
from .replies import logger
from .service import Service
from .settings import Settings


def serve(load: Callable[[], Models], settings: Settings) -> None:
    logging.basicConfig(format="%(message)s")
    logger.setLevel(settings.log_level.upper())
    allow_open_files()
    listener = listen(settings.host, settings.port)
    host, port = listener.getsockname()[:2]
    url = f"http://[{host}]:{port}" if ":" in host else f"http://{host}:{port}"
    service = Service(settings)
    server = Server(create_app(service), listener, settings)
    hangups: SimpleQueue[int] = SimpleQueue()  # unlike an Event, it is safe in a signal handler
    failures: list[Exception] = []

    def keep_loaded() -> None:
        try:
            service.models = load()
        except Exception as error:
            failures.append(error)
            server.should_exit = True
            return
        logger.info("Ready with %s. The playground is at %s/", service.models, url)
        while hangups.get():
            if hangups.empty():  # one load serves a burst of signals
                reload(service, load)

    # uvicorn raises a signal again once it has drained; with its handler still in place, the exit is clean.
    for number in (signal.SIGTERM, signal.SIGINT):
        signal.signal(number, server.handle_exit)
    signal.signal(signal.SIGHUP, lambda number, _: hangups.put(number))
    logger.info("Listening on %s while the models load.", url)
    threading.Thread(target=keep_loaded, name="laya-load", daemon=True).start()
    with closing(listener), service.log or nullcontext():
        server.run()
    if failures:
        raise failures[0]


def reload(service: Service, load: Callable[[], Models]) -> None:
    """The old models serve until the new ones are warm, and finish the requests that they began."""
    try:
        service.models, service.reload_error = load(), None
    except Exception as error:
        service.reload_error = str(error) or type(error).__name__
        logger.error("Still serving %s, since the reload failed: %s", service.models, service.reload_error)
    else:
        logger.info("Reloaded %s.", service.models)
