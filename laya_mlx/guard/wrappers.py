"""Programs that run another command: `sudo rm x` runs `rm x`, and `bash -c 'ls; rm x'` runs a script."""

import re
from collections.abc import Iterator, Sequence
from itertools import takewhile
from pathlib import PurePosixPath
from typing import NamedTuple

from .syntax import Word

Argv = Sequence[Word]


class Wrapper(NamedTuple):
    valued: str = ""  # its options that take a value as the next word
    operands: int = 0  # words between its options and the command, such as a host's name
    joins: bool = False  # it joins the command's words, and hands them to a shell


_WRAPPERS = {
    **dict.fromkeys(["builtin", "busybox", "command", "coproc", "nohup", "setsid", "npx"], Wrapper()),
    **dict.fromkeys(["bundle exec", "pipenv run", "pnpm exec", "poetry run"], Wrapper()),
    "caffeinate": Wrapper("-t -w"),
    "chroot": Wrapper("--userspec --groups", operands=1),
    "doas": Wrapper("-u -C"),
    "docker exec": Wrapper("-e -u -w --env --user --workdir", operands=1),
    "env": Wrapper("-u -C -P --unset --chdir"),
    "eval": Wrapper(joins=True),
    "exec": Wrapper("-a"),
    "flock": Wrapper("-w -E --timeout", operands=1),
    "ionice": Wrapper("-c -n"),
    "kubectl exec": Wrapper("-c -n --container --namespace", operands=1),
    "nice": Wrapper("-n --adjustment"),
    "parallel": Wrapper("-j -n -I --jobs", joins=True),
    "ssh": Wrapper("-b -c -D -E -e -F -i -J -L -l -m -O -o -p -R -S -W", operands=1, joins=True),
    "stdbuf": Wrapper("-i -o -e"),
    "strace": Wrapper("-e -o -p -s"),
    "sudo": Wrapper("-u -g -C -D -h -p -R -r -T -t -U --user --group --chdir"),
    "time": Wrapper("-f -o"),
    "timeout": Wrapper("-k -s --kill-after --signal", operands=1),
    "uv run": Wrapper("-p --python --with --project --directory --group --extra"),
    "watch": Wrapper("-n --interval", joins=True),
    "xargs": Wrapper("-a -d -E -I -J -L -n -P -s --arg-file --delimiter --max-args --max-procs"),
}
_SHELLS = {"sh", "bash", "zsh", "dash", "ksh", "ash", "fish", "csh", "tcsh"}
_SHELL_OPTIONS = Wrapper("-o -O +o +O --rcfile --init-file")
# Programs besides the shells that take a script as the value of an option.
_SCRIPT_OPTIONS = {
    **dict.fromkeys(["su", "runuser", "script", "flock"], ("-c", "--command")),
    "env": ("-S", "--split-string"),
}
_FIND_ACTIONS = ("-exec", "-execdir", "-ok", "-okdir")
_ASSIGNMENT = re.compile(r"\w+=")
_STDIN = re.compile(r"-$|/dev/stdin$|/dev/fd/|<\(")


def program(word: Word) -> str:
    return PurePosixPath(word.value).name


def inner_commands(argv: Argv) -> Iterator[Argv]:
    """The commands that `argv` runs as they stand."""
    wrapper, rest = _unwrapped(argv)
    if rest and not wrapper.joins:
        yield rest
    if program(argv[0]) == "find":
        for index, action in enumerate(argv[:-1]):
            if action.value in _FIND_ACTIONS:
                yield list(takewhile(lambda word: word.value not in (";", "+"), argv[index + 1 :]))


def inner_scripts(argv: Argv) -> Iterator[Word]:
    """The text that `argv` hands to a shell."""
    name = program(argv[0])
    wrapper, rest = _unwrapped(argv)
    if rest and wrapper.joins:
        yield Word("", " ".join(word.value for word in rest), all(word.literal for word in rest))
    if name == "trap":
        yield from _split_options(argv[1:], Wrapper())[1][:1]
    if name == "alias":
        yield from (word._replace(value=word.value.partition("=")[2]) for word in argv[1:])
    for index, word in enumerate(argv):
        if word.value in _SCRIPT_OPTIONS.get(name, ()):
            yield from argv[index + 1 : index + 2]
        if program(word) in _SHELLS:  # anywhere, to see through wrappers that are not listed
            options, operands = _split_options(argv[index + 1 :], _SHELL_OPTIONS)
            if "c" in _letters(options):
                yield from operands[:1]


def runs_its_input(argv: Argv) -> bool:
    """Whether `argv` starts a shell that reads its script from standard input, or from another command."""
    name = program(argv[0])
    options, operands = _split_options(argv[1:], _SHELL_OPTIONS)
    if name in _SHELLS or name in ("source", "."):
        if "c" in _letters(options):
            return not operands  # as under xargs
        if operands:
            return "s" in _letters(options) or bool(_STDIN.match(operands[0].value))
        return not {"--version", "--help"} & set(options)
    if name == "su":
        return not any(inner_scripts(argv))
    opens_a_shell = name in ("ssh", "parallel") or name == "sudo" and bool({"s", "i"} & _letters(options))
    return opens_a_shell and not _unwrapped(argv)[1]


def _unwrapped(argv: Argv) -> tuple[Wrapper, Argv]:
    """The wrapper that `argv` starts with, and the words of its command. They are none for other programs."""
    names = [program(argv[0]), *(word.value for word in argv[1:2])]
    for length in (2, 1):
        if (wrapper := _WRAPPERS.get(" ".join(names[:length]))) is not None:
            rest = _split_options(argv[length:], wrapper)[1][wrapper.operands :]
            rest = _split_options(rest, wrapper)[1]  # options may follow an operand too
            while rest and not wrapper.joins and _ASSIGNMENT.match(rest[0].value):
                rest = rest[1:]
            return wrapper, rest
    return Wrapper(), []


def _split_options(words: Argv, wrapper: Wrapper) -> tuple[list[str], Argv]:
    """The leading options without their values, and the words after them."""
    options: list[str] = []
    index, valued = 0, wrapper.valued.split()
    while index < len(words) and (option := words[index].value).startswith(("-", "+")):
        options.append(option)
        # In a group such as `-euo pipefail`, the last letter takes the value.
        last = option[0] + option[-1] if re.fullmatch(r"[-+][a-zA-Z0]+", option) else option
        attached = len(option) > 2 and option[:2] in valued
        index += 2 if last in valued and not attached else 1
    return options, words[index:]


def _letters(options: list[str]) -> set[str]:
    return {letter for option in options if not option.startswith("--") for letter in option[1:]}
