"""The checkpoints that a Router holds in memory: each built once, the least recently used let go first."""

import threading
from collections import defaultdict
from collections.abc import Callable
from concurrent.futures import Future
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from ..agent import Agent


class ModelCache:
    def __init__(self) -> None:
        self._agents: dict[str, Agent] = {}  # least recently used first
        self._pinned: set[str] = set()  # handed over ready-made, so there is no way to build them again
        self._lock = threading.Lock()
        self._build_locks: dict[str, threading.Lock] = defaultdict(threading.Lock)
        self.building: dict[str, Future] = {}  # each is done when that build ends, well or badly

    def names(self) -> list[str]:
        with self._lock:
            return list(self._agents)

    def peek(self, name: str) -> "Agent | None":
        return self._agents.get(name)

    def _build_lock(self, name: str) -> threading.Lock:
        """A lock for each name, so that a download holds up only those who need it."""
        with self._lock:
            return self._build_locks[name]

    def get(self, name: str, build: Callable[[], "Agent"]) -> tuple["Agent", bool]:
        """The agent, and whether this call built it."""
        with self._build_lock(name):
            found = self.peek(name)
            if not found:
                (ended := Future[None]()).set_running_or_notify_cancel()  # so that no waiter can cancel it
                self.building[name] = ended
            try:
                agent = found or build()
                with self._lock:
                    self._agents.pop(name, None)
                    self._agents[name] = agent
            finally:
                if not found:
                    self.building.pop(name).set_result(None)
            return agent, found is None

    def pin(self, name: str, agent: "Agent") -> None:
        with self._build_lock(name), self._lock:
            self._agents[name] = agent
            self._pinned.add(name)

    def drop(self, name: str) -> bool:
        """Say whether `name` was here. Calls in flight keep their agent until they end."""
        with self._build_lock(name), self._lock:
            self._pinned.discard(name)
            return self._agents.pop(name, None) is not None

    def trim(self, most: int) -> list[str]:
        """Let go of all but the `most` latest that can be built again, and name them."""
        with self._lock:
            stale = [name for name in self._agents if name not in self._pinned][:-most]
            for name in stale:
                del self._agents[name]
            return stale
