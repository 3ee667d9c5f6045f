"""The examples in the README and the manual run as written."""

import re
import shlex
import subprocess
import sys
from importlib import import_module
from pathlib import Path

import click
import pytest

from laya_mlx.cli import main

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def fenced(page, *languages):
    found = re.findall(r"^```(\w*)\n(.*?)^```", page.read_text(encoding="utf-8"), re.M | re.S)
    return [code for language, code in found if language in languages]


@pytest.fixture
def published(checkpoint, tmp_path, monkeypatch):
    """An empty folder to work in, and the tiny checkpoint in place of every download."""
    bundle = tmp_path / "bundle"
    bundle.mkdir()
    for part in checkpoint.iterdir():
        (bundle / part.name).symlink_to(part)
    for name in ("multilingual", "typed-decisions"):
        (bundle / name).symlink_to(checkpoint)
    monkeypatch.setattr(import_module("laya_mlx.checkpoint.locate"), "_fetch", lambda *_: bundle)
    (tmp_path / "work").mkdir()
    monkeypatch.chdir(tmp_path / "work")


@pytest.mark.parametrize(
    "page", [page for page in PAGES if fenced(page, "python")], ids=lambda page: page.name
)
def test_a_pages_python_runs_from_top_to_bottom(page, published, capsys):
    blocks = [code for code in fenced(page, "python") if not code.startswith("# needs:")]
    names = {"__name__": "example"}
    for code in blocks:
        exec(compile(code, page.name, "exec"), names)
    assert bool(capsys.readouterr().out) >= any("print(" in code for code in blocks)


def assert_real_flags(page):
    for line in "\n".join(fenced(page, "sh", "console")).replace("\\\n", " ").splitlines():
        if found := re.search(r"(?:^|[ /])laya-mlx (\w[^|<>#&]*)", line):
            name, *words = shlex.split(found[1])
            command = main.get_command(click.Context(main), name)
            if isinstance(command, click.Group) and words[0] in command.commands:
                command = command.commands[words[0]]
            flags = {flag for parameter in command.params for flag in parameter.opts} | {"--help"}
            assert {word.split("=")[0] for word in words if re.match("--?[a-z]", word)} <= flags, line


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_commands_use_real_flags_and_links_lead_somewhere(page):
    assert_real_flags(page)
    for target in re.findall(r"\]\((?!https?:|#)([^)#]+)", page.read_text(encoding="utf-8")):
        assert (page.parent / target).exists(), target


def test_the_readme_shows_what_its_first_command_prints():
    [command] = [code for code in fenced(ROOT / "README.md", "sh") if "pip install -q . " in code]
    words = shlex.split(command.replace("\\\n", " ").rpartition("laya-mlx ")[2])
    code = "import sys; sys.stdout.isatty = lambda: True; import laya_mlx.__main__"
    done = subprocess.run([sys.executable, "-c", code, *words], capture_output=True, text=True, check=True)
    assert click.unstyle(done.stdout).split() == fenced(ROOT / "README.md", "text")[0].split()
