"""A client's connection, which can hold up neither the other clients nor the server's exit."""

import asyncio
from typing import Any

from uvicorn.protocols.http.h11_impl import (
    H11Protocol,
)  # bounds a request's headers, which httptools does not

from .turns import Turns

_SLICE = 4096  # bytes that parse in a few milliseconds, even as chunks of one byte
_TURN_SECONDS, _CLOSING_SECONDS = 0.001, 5


class Connection(H11Protocol):
    def __init__(self, *given: Any, seconds: float, turns: Turns, **keywords: Any) -> None:
        """`seconds` is the time that a client has to take its reply."""
        super().__init__(*given, **keywords)
        self._seconds, self._turns = seconds, turns
        self._cutoff: asyncio.TimerHandle | None = None
        self._unparsed = bytearray()
        self._parsing: asyncio.Task | None = None

    def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
        super().connection_made(transport)
        transport.set_write_buffer_limits(0)  # so that any unsent byte starts the clock
        transport.max_size = 16 * _SLICE  # type: ignore[attr-defined]

    def data_received(self, data: bytes) -> None:
        """Large uploads are parsed in turns, so that a short request passes a hundred of them."""
        if len(data) < _SLICE and not self._parsing:
            super().data_received(data)
            return
        self._unparsed += data
        self.transport.pause_reading()
        self._parsing = self._parsing or self.loop.create_task(self._parse())

    async def _parse(self) -> None:
        while self._unparsed and not self.transport.is_closing():
            await self._turns.wait()
            until = self.loop.time() + _TURN_SECONDS
            while self._unparsed and not self.transport.is_closing() and self.loop.time() < until:
                super().data_received(bytes(self._unparsed[:_SLICE]))
                del self._unparsed[:_SLICE]
        self._parsing = None
        if not self.flow.read_paused:
            self.transport.resume_reading()

    def pause_writing(self) -> None:
        super().pause_writing()
        self._cutoff = self.loop.call_later(self._seconds, self.transport.abort)

    def resume_writing(self) -> None:
        super().resume_writing()
        self._stop_clock()

    def connection_lost(self, exc: Exception | None) -> None:
        super().connection_lost(exc)
        self._stop_clock()

    def shutdown(self) -> None:
        self._seconds = min(self._seconds, _CLOSING_SECONDS)
        if self._cutoff:
            self._stop_clock()
            self._cutoff = self.loop.call_later(self._seconds, self.transport.abort)
        super().shutdown()

    def _stop_clock(self) -> None:
        if self._cutoff:
            self._cutoff.cancel()
            self._cutoff = None
