"""Read a request's JSON within a size and a time, before and after decompression."""

import asyncio
import json
import sys
from gzip import GzipFile
from io import BytesIO
from typing import Any
from zlib import error as ZlibError

from starlette.requests import Request

from ..errors import InputError
from ..files import decode, parse_json
from .replies import Refusal

if sys.version_info >= (3, 14):
    from compression import zstd
else:
    from backports import zstd

_ZSTD_WINDOW: dict[int, int] = {zstd.DecompressionParameter.window_log_max: 23}  # 8 MiB: HTTP's limit
_READERS = {
    "identity": lambda file: file,
    "gzip": lambda file: GzipFile(fileobj=file),
    "zstd": lambda file: zstd.ZstdFile(file, options=_ZSTD_WINDOW),
}


async def receive(request: Request, limit: int, seconds: float) -> bytes:
    if request.headers.get("content-type", "").lower().startswith("multipart/"):
        raise Refusal(415, "api_usage_error", "Laya reads text only; send JSON, with no attachments")
    _check_size(int(request.headers.get("content-length", 0)), limit)
    data = bytearray()
    try:
        async with asyncio.timeout(seconds):
            async for chunk in request.stream():
                data += chunk
                _check_size(len(data), limit)
    except TimeoutError:
        raise Refusal(408, "request_timeout", f"the body did not arrive within {seconds:g} s") from None
    return bytes(data)


def parse(data: bytes, encoding: str, limit: int) -> Any:
    if encoding not in _READERS:
        raise Refusal(415, "api_usage_error", f"Content-Encoding must be one of {', '.join(_READERS)}")
    try:
        data = _READERS[encoding](BytesIO(data)).read(limit + 1)
    except (OSError, EOFError, ZlibError, zstd.ZstdError):
        raise InputError(f"the body is not valid {encoding}") from None
    _check_size(len(data), limit)
    text = decode(data, "the body")
    try:
        return parse_json(text, "the body")
    except InputError as error:
        if isinstance(error.__context__, json.JSONDecodeError | RecursionError):
            raise
        # The usual message names the key, which can be part of the state.
        raise InputError("the body repeats a key within one object, or has an overlong number") from None


def _check_size(size: int, limit: int) -> None:
    if size > limit:
        raise Refusal(413, "request_too_large", f"the body is over the limit of {limit:,} bytes")
