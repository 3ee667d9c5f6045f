"""The examples in the README and the manual run as written."""

import re
import shlex
import subprocess
import sys
from pathlib import Path

import click
import pytest

from tests.support.manual import assert_real_flags, fenced

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


@pytest.mark.parametrize(
    "page", [page for page in PAGES if fenced(page, "python")], ids=lambda page: page.name
)
def test_a_pages_python_runs_from_top_to_bottom(page, published, capsys):
    blocks = [code for code in fenced(page, "python") if not code.startswith("# needs:")]
    names = {"__name__": "example"}
    for code in blocks:
        exec(compile(code, page.name, "exec"), names)
    assert bool(capsys.readouterr().out) >= any("print(" in code for code in blocks)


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
