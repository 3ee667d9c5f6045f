"""Share the event loop. It runs all that is ready before it looks for more, so a burst holds `/health`."""

import asyncio
import time

_SECONDS = 0.002


class Turns:
    """Lets callers through in order, and sends the loop back to its sockets every few milliseconds."""

    def __init__(self) -> None:
        self._queue = asyncio.Lock()
        self._since: float | None = None  # when this round of the loop first let someone through

    async def wait(self) -> None:
        async with self._queue:  # its next holder is woken only in the loop's next round
            if self._since is None:
                self._since = time.perf_counter()
                asyncio.get_running_loop().call_soon(setattr, self, "_since", None)
            elif time.perf_counter() - self._since > _SECONDS:
                await asyncio.sleep(0)
