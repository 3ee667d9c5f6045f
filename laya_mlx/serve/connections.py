"""Listen, and accept no more connections than the process has files for."""

import asyncio
import resource
import socket
import time
from contextlib import suppress
from typing import Any

import uvicorn
from starlette.types import ASGIApp

from ..errors import LayaError
from .settings import DRAIN_SECONDS, OPEN_FILES, Settings


def allow_open_files() -> None:
    """Each connection is an open file, and a Mac allows a process only 256 unless it asks for more."""
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    with suppress(ValueError, OSError):  # the server also works within a low limit
        resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, min(hard, OPEN_FILES)), hard))


def listen(host: str, port: int) -> socket.socket:
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    try:
        listener = socket.create_server((host, port), family=family, backlog=2048)
    except OSError as error:
        raise LayaError(f"cannot listen on port {port} of {host}: {error.strerror}") from None
    # Connections inherit this. Without it, a reply's body waits for its headers to be acknowledged.
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    listener.setblocking(False)
    return listener


class Connection:
    """One client's connection. Its requests find it in `request.state.connection`."""

    def __init__(self, server: "Server") -> None:
        self.server, self.opened = server, time.monotonic()
        self.used = False  # whether a request has come on it
        protocol: Any = server.config.http_protocol_class
        self.protocol = protocol(server.config, server.server_state, app_state={"connection": self})

    def hang_up(self) -> None:
        self.protocol.transport.abort()


class Server(uvicorn.Server):
    """Uvicorn accepts connections until the files run out, and then stalls. This one waits for room."""

    def __init__(self, app: ASGIApp, listener: socket.socket, settings: Settings) -> None:
        config = uvicorn.Config(
            app,
            http="zttp",  # much faster than h11, and it bounds a request's headers, which httptools does not
            loop="asyncio",
            ws="none",
            lifespan="off",
            root_path=settings.root_path.rstrip("/"),
            proxy_headers=False,
            server_header=False,
            timeout_graceful_shutdown=DRAIN_SECONDS,
            timeout_keep_alive=75,  # longer than clients keep a connection, so that they close it first
            access_log=False,  # a URL can hold a user's text
            log_config=None,
        )
        super().__init__(config)
        self.listener, self.silent_seconds = listener, settings.upload_seconds
        # The other quarter is for models, the log and the playground's files.
        self.max_connections = resource.getrlimit(resource.RLIMIT_NOFILE)[0] * 3 // 4
        self._opening: set[asyncio.Task] = set()

    @property
    def crowded(self) -> bool:
        """If so, each reply closes its connection, so that idle clients cannot hold them all."""
        return len(self.server_state.connections) > self.max_connections // 2

    async def main_loop(self) -> None:
        async with asyncio.TaskGroup() as tasks:
            accepting = tasks.create_task(self._accept())
            await super().main_loop()
            accepting.cancel()
        self.listener.close()

    async def startup(self, sockets: Any = None) -> None:
        await super().startup(sockets=[])

    async def _accept(self) -> None:
        loop = asyncio.get_running_loop()
        while True:
            while len(self.server_state.connections) + len(self._opening) >= self.max_connections:
                self._drop_silent()
                await asyncio.sleep(0.01)  # meanwhile, clients wait in the listener's backlog
            try:
                client, _ = await loop.sock_accept(self.listener)
            except OSError:  # the client has gone already, or the whole system is out of files
                await asyncio.sleep(0.01)
                continue
            task = loop.create_task(loop.connect_accepted_socket(lambda: Connection(self).protocol, client))
            self._opening.add(task)
            task.add_done_callback(self._opening.discard)

    def _drop_silent(self) -> None:
        """Make room by closing the connections that have been open for long without a request."""
        for protocol in self.server_state.connections:
            connection = protocol.app_state["connection"]
            if not connection.used and time.monotonic() - connection.opened > self.silent_seconds:
                connection.hang_up()
