"""What a server is told at start. Each field is a flag of `laya-mlx serve`, which explains it."""

import ipaddress
from dataclasses import dataclass, field

from ..errors import InputError

DRAIN_SECONDS = 50  # for requests to finish after SIGTERM
OPEN_FILES = 10240  # the most that every version of macOS grants a process


@dataclass(frozen=True)
class Settings:
    host: str = "127.0.0.1"
    port: int = 8000
    api_key: str | None = field(default=None, repr=False)
    allow_host: tuple[str, ...] = ()
    models: str = "english,multilingual,typed-decisions"
    default_model: str | None = None
    auto_task: bool = False
    jev_strict: bool = False
    log: str | None = None
    log_states: bool = False
    max_concurrent: int = 256
    max_body: int = 2 * 2**20
    max_work: int = 8_000_000
    upload_seconds: float = 20
    root_path: str = ""
    log_level: str = "info"

    def __post_init__(self) -> None:
        if self.api_key is not None and not all("!" <= char <= "~" for char in self.api_key or " "):
            raise InputError("the API key must be one word of printable ASCII, so that a header can carry it")
        if not self.api_key and not is_loopback(self.host):
            raise InputError(
                f"other machines could reach {self.host!r}, so it needs an API key: "
                "set LAYA_API_KEY or give --api-key-file"
            )
        if self.log_states and not self.log:
            raise InputError("--log-states needs --log FILE")


def is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"
