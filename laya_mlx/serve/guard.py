"""Around every route: who may call, the headers of every reply, errors as JSON, and the metrics."""

import asyncio
import hmac
import re
import time
import traceback
import uuid

from starlette.datastructures import Headers
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from .admission import Budgets, Claim
from .metrics import Metrics
from .playground import FILES
from .replies import Refusal, failure, logger
from .settings import Settings, is_loopback

OPEN = ("/", *FILES, "/health", "/openapi.json")  # these need no key
_LARGE_REPLY = 2**18  # bytes
_HEADERS = [
    (b"cache-control", b"no-store"),
    (b"x-content-type-options", b"nosniff"),
    (
        b"content-security-policy",
        b"default-src 'none'; script-src 'self'; style-src 'self'; connect-src 'self'; img-src data:; "
        b"base-uri 'none'; form-action 'none'; frame-ancestors 'none'",
    ),
]


def route_path(scope: Scope) -> str:
    return scope["path"].removeprefix(scope.get("root_path", ""))


class Guard:
    def __init__(self, app: ASGIApp, settings: Settings, metrics: Metrics, budgets: Budgets) -> None:
        self.app, self.key, self.metrics, self.budgets = app, settings.api_key, metrics, budgets
        self.allowed = set(map(_hostname, settings.allow_host))

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        request_id, started, status = uuid.uuid4().hex, time.perf_counter(), 0
        headers, path = Headers(scope=scope), route_path(scope)
        trusted = self._has_key(headers)
        scope["state"] = {"id": request_id, "trusted": trusted, "claim": (claim := Claim(self.budgets))}

        async def stamped(message: Message) -> None:
            nonlocal status
            if message["type"] == "http.response.start":
                status = message["status"]
                message["headers"] = [
                    *message["headers"],
                    *_HEADERS,
                    (b"x-typesafe-request-id", request_id.encode()),
                    (b"server-timing", b"total;dur=%.2f" % (1000 * (time.perf_counter() - started))),
                    *([(b"connection", b"close")] if status == 408 else []),
                ]
            elif len(body := message.get("body", b"")) > _LARGE_REPLY and not message.get("more_body"):
                # Each send waits for the last to leave, so a reply that nobody reads stays in the budget.
                claim.lower_to(self.budgets.memory, len(body))
                for start in range(0, len(body), _LARGE_REPLY):
                    await send({**message, "body": body[start : start + _LARGE_REPLY], "more_body": True})
                    await asyncio.sleep(0)
                message = {**message, "body": b""}
            await send(message)

        try:
            self._check_site(headers)
            if not trusted and path not in OPEN:
                raise Refusal(
                    401, "authentication_error", "send this server's key as 'Authorization: Bearer KEY'"
                )
            await self.app(scope, receive, stamped)
        except Exception as error:
            response = failure(error, path)
            _release(error)
            await response(scope, receive, stamped)
        finally:
            claim.close()
        route, seconds = getattr(scope.get("route"), "path", "other"), time.perf_counter() - started
        self.metrics.requests.labels(route, status).inc()
        self.metrics.seconds.labels(route).observe(seconds)
        logger.debug("%s %s %d %.1f ms", request_id, route, status, 1000 * seconds)

    def _has_key(self, headers: Headers) -> bool:
        if not self.key:
            return True
        scheme, _, given = headers.get("authorization", "").partition(" ")
        return scheme.lower() == "bearer" and hmac.compare_digest(given.strip().encode(), self.key.encode())

    def _check_site(self, headers: Headers) -> None:
        """A page elsewhere shows its own Origin, or its own Host if it points its name at this machine.

        Such a page has no key, so a server that asks for one can be reached under any name.
        """
        host, origin = headers.get("host", "").lower(), headers.get("origin")
        if not (self.key or is_loopback(name := _hostname(host)) or name in self.allowed):
            raise Refusal(
                403, "permission_error", "this Host is not a loopback name; allow it with --allow-host"
            )
        if origin is not None:
            site = origin.lower().partition("://")[2]
            if not site or (site != host and _hostname(site) not in self.allowed):
                raise Refusal(403, "permission_error", "pages from another Origin may not use this server")


def _release(error: BaseException | None) -> None:
    """An error's frames hold the whole request, in cycles that would wait for the garbage collector."""
    while error:
        traceback.clear_frames(error.__traceback__)
        error.__traceback__, error = None, error.__context__


def _hostname(host: str) -> str:
    return re.sub(r":\d+$", "", host.lower()).strip("[]")
