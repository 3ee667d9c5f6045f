"""Run the manual's examples."""

import re
import shlex

import click

from laya_mlx.cli import main


def fenced(page, *languages):
    found = re.findall(r"^```(\w*)\n(.*?)^```", page.read_text(encoding="utf-8"), re.M | re.S)
    return [code for language, code in found if language in languages]


def assert_real_flags(page):
    for line in "\n".join(fenced(page, "sh", "console")).replace("\\\n", " ").splitlines():
        if found := re.search(r"(?:^|[ /])laya-mlx (\w[^|<>#&]*)", line):
            name, *words = shlex.split(found[1])
            command = main.get_command(click.Context(main), name)
            if isinstance(command, click.Group) and words[0] in command.commands:
                command = command.commands[words[0]]
            flags = {flag for parameter in command.params for flag in parameter.opts} | {"--help"}
            assert {word.split("=")[0] for word in words if re.match("--?[a-z]", word)} <= flags, line
