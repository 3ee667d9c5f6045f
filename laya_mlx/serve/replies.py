"""JSON replies, and every failure in the shape that its caller's protocol expects."""

import json
import logging
import traceback
from typing import Any

from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect
from starlette.responses import Response

from ..errors import BusyError, InputError, LayaError, TooLongError

logger = logging.getLogger("laya_mlx.serve")
ABANDONED = 499  # never sent, since nobody is listening; it names the case in the metrics


class Refusal(LayaError):
    """A request turned away. `problems` lists what is wrong with each field of an invalid one."""

    def __init__(self, status: int, kind: str, message: str, problems: list[dict] | None = None) -> None:
        super().__init__(message)
        self.status, self.kind, self.problems = status, kind, problems

    @classmethod
    def invalid(cls, problems: list[dict]) -> "Refusal":
        message = "; ".join(f"{'.'.join(map(str, one['loc']))}: {one['msg']}" for one in problems)
        return cls(422, "invalid_request", message, problems)

    @classmethod
    def of(cls, error: Exception) -> "Refusal":
        match error:
            case Refusal():
                return error
            case TooLongError():  # Jev's clients match this name, and shrink the state
                return cls(400, "max_tokens_exceeded", str(error))
            case InputError():
                return cls.invalid([{"loc": ["body"], "msg": str(error), "type": "value_error"}])
            case BusyError():
                return cls(503, "overloaded", f"busy: {error}")
            case ClientDisconnect():
                return cls(ABANDONED, "abandoned", "the client left")
            case HTTPException():
                return cls(error.status_code, "api_usage_error", error.detail)
        # Only this package's own messages are known not to quote a state.
        said = str(error) if isinstance(error, LayaError) else type(error).__name__
        logger.error("A request failed: %s\n%s", said, "".join(traceback.format_tb(error.__traceback__)))
        return cls(500, "server_error", "the server failed; its own log says why")


def failure(error: Exception, path: str) -> Response:
    refusal = Refusal.of(error)
    status, message = refusal.status, str(refusal)
    headers = {401: {"www-authenticate": "Bearer"}, 503: {"retry-after": "1"}}.get(status)
    if isinstance(error, HTTPException):
        headers = dict(error.headers or {})
    if path == "/predict":
        return reply({"error": message}, 400 if status == 422 else status, headers)
    detail = refusal.problems or {"error_type": refusal.kind, "message": message}
    return reply({"detail": detail}, status, headers)


def reply(value: Any, status: int = 200, headers: dict[str, str] | None = None) -> Response:
    """In ASCII, so that even half a surrogate pair in a label goes back as it came."""
    return Response(json.dumps(value, separators=(",", ":")), status, headers, "application/json")
