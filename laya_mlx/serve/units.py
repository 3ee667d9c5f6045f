"""Service files that run a command line at login: a launchd agent, or a systemd user unit."""

import plistlib
from pathlib import Path

from ..errors import InputError

LABEL = "local.laya-mlx"
_DRAIN_SECONDS = 60


def launchd(command: list[str], folder: Path) -> str:
    _check([*command, str(folder)])
    job = {
        "Label": LABEL,
        "ProgramArguments": command,
        "WorkingDirectory": str(folder),
        "RunAtLoad": True,
        "KeepAlive": {"SuccessfulExit": False},
        "ProcessType": "Interactive",  # launchd otherwise throttles a job's CPU
        "ExitTimeOut": _DRAIN_SECONDS,
        "StandardErrorPath": str(Path.home() / "Library/Logs/laya-mlx.log"),
    }
    return plistlib.dumps(job, sort_keys=False).decode()


def systemd(command: list[str], folder: Path) -> str:
    _check([*command, str(folder)])
    return f"""\
[Unit]
Description=laya-mlx decision server

[Service]
ExecStart={" ".join(map(_quoted, command))}
WorkingDirectory={str(folder).replace("%", "%%")}
Restart=on-failure
RestartSec=5
TimeoutStopSec={_DRAIN_SECONDS}
NoNewPrivileges=yes
UMask=0077

[Install]
WantedBy=default.target
"""


def _quoted(word: str) -> str:
    """systemd expands % and $ even inside quotes."""
    for special, escaped in (("\\", "\\\\"), ('"', '\\"'), ("%", "%%"), ("$", "$$")):
        word = word.replace(special, escaped)
    return f'"{word}"'


def _check(words: list[str]) -> None:
    for word in words:
        if not word.isprintable():
            raise InputError(f"a service file cannot hold the control character in {word!r}")
