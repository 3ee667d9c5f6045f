"""Service files that run a command line at login: a launchd agent, or a systemd user unit."""

import os
import plistlib
from pathlib import Path

from ..errors import InputError
from .settings import DRAIN_SECONDS, OPEN_FILES

LABEL = "local.laya-mlx"
_STOP_SECONDS = DRAIN_SECONDS + 10
# Where the models lie, whether they may be fetched, and how much of the machine to use. None is a secret.
_VARIABLES = (
    "HF_HOME",
    "HF_HUB_CACHE",
    "HF_HUB_OFFLINE",
    "XDG_CACHE_HOME",
    "LAYA_CACHE_MB",
    "OPENBLAS_NUM_THREADS",
)


def launchd(command: list[str], folder: Path) -> str:
    _check([*command, str(folder)])
    job = {
        "Label": LABEL,
        "ProgramArguments": command,
        "WorkingDirectory": str(folder),
        "EnvironmentVariables": _environment(),
        "RunAtLoad": True,
        "KeepAlive": {"SuccessfulExit": False},
        "ProcessType": "Interactive",  # launchd otherwise throttles a job's CPU
        "ExitTimeOut": _STOP_SECONDS,
        "SoftResourceLimits": {"NumberOfFiles": OPEN_FILES},
        "StandardErrorPath": str(Path.home() / "Library/Logs/laya-mlx.log"),
    }
    return plistlib.dumps(job, sort_keys=False).decode()


def systemd(command: list[str], folder: Path) -> str:
    _check([*command, str(folder)])
    return f"""\
[Unit]
Description=laya-mlx decision server

[Service]
ExecStart={" ".join(map(_quoted, command)).replace("$", "$$")}
ExecReload=/bin/sh -c "kill -HUP ${{MAINPID}}"
WorkingDirectory={str(folder).replace("%", "%%")}
Environment={" ".join(_quoted(f"{name}={value}") for name, value in _environment().items())}
Restart=on-failure
RestartSec=5
TimeoutStopSec={_STOP_SECONDS}
LimitNOFILE={OPEN_FILES}
NoNewPrivileges=yes
UMask=0077

[Install]
WantedBy=default.target
"""


def _environment() -> dict[str, str]:
    found = {name: os.environ[name] for name in _VARIABLES if name in os.environ}
    _check(list(found.values()))
    return found


def _quoted(word: str) -> str:
    """systemd expands % even inside quotes, and in a command, $."""
    for special, escaped in (("\\", "\\\\"), ('"', '\\"'), ("%", "%%")):
        word = word.replace(special, escaped)
    return f'"{word}"'


def _check(words: list[str]) -> None:
    for word in words:
        if not word.isprintable():
            raise InputError(f"a service file cannot hold the control character in {word!r}")
