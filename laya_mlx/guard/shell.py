"""Split shell text into the commands that it would run, so that each can be judged alone. Nothing is run."""

import re
import shlex
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

from tree_sitter import Node

from ..errors import TooLongError
from . import wrappers
from .syntax import COMMANDS, Tree, Word, is_quoted_heredoc, text, word
from .wrappers import Argv

MAX_CHARACTERS = 500_000  # in all the parts together
MAX_PARTS = 2_000
MAX_WORDS = 30_000  # in a list of words, or nodes in a script's tree
MAX_NESTING = 16  # of wrappers and of scripts within scripts
_CONTINUATION = re.compile(r"[ \t]*\\\n[ \t]*")
_PLAIN_WORD = re.compile(r"[\w@%+=:,./-]+")
_PATTERN = re.compile(r"[*?{}!]|\[.*\]")


@dataclass
class Parts:
    """The texts to judge, in order and each once, and the reasons why they may not be all that would run."""

    texts: dict[str, None] = field(default_factory=dict)
    doubts: list[str] = field(default_factory=list)
    _characters: int = 0

    def add(self, part: str) -> None:
        self._characters += len(part)
        if part := part.strip():
            self.texts[part] = None
        _check_limit(self._characters, MAX_CHARACTERS, "characters")
        _check_limit(len(self.texts), MAX_PARTS, "commands")

    def add_script(self, script: str, nesting: int = 0) -> None:
        """The whole script, each pipeline in it, and each command."""
        _check_limit(self._characters + len(script), MAX_CHARACTERS, "characters")
        tree = Tree.parse(script)
        _check_limit(len(tree.nodes), MAX_WORDS, "words")
        if reliable := tree.is_reliable():
            self.add(_CONTINUATION.sub(" ", _without_comments(tree)))
        else:
            self.doubts.append("it could not be parsed as a shell command")
            self.add(script)
        for node in tree.nodes:
            if node.type in COMMANDS:
                self._add_command(node, nesting)
            elif reliable and (node.type == "pipeline" or _redirects_a_block(node)):
                self.add(_CONTINUATION.sub(" ", text(node)))

    def add_argv(self, values: Sequence[str]) -> None:
        """A command that is given as a list of words, which no shell reads first."""
        _check_limit(len(values), MAX_WORDS, "words")
        self._add_argv([Word(shlex.quote(value), value) for value in values], [], 0)

    def _add_command(self, node: Node, nesting: int) -> None:
        if node.type != "command":
            self.add(text(node))
            return
        redirects = list(_redirects(node))
        words = [*node.children_by_field_name("name"), *node.children_by_field_name("argument")]
        for redirect in redirects:  # the parser files the words after a redirection under it
            words += redirect.children_by_field_name("destination")[1:]
            words += redirect.children_by_field_name("argument")
        if any(child.type == "variable_assignment" for child in node.children):
            self.add(_CONTINUATION.sub(" ", text(node)))
        self._add_argv(list(map(word, words)), redirects, nesting)

    def _add_argv(self, argv: Argv, redirects: list[Node], nesting: int) -> None:
        if not argv:
            return
        _check_limit(nesting, MAX_NESTING, "commands within each other")
        self.add(" ".join([*_spelled(argv), *_file_redirections(redirects)]))
        if not argv[0].literal or _PATTERN.search(argv[0].value):
            self.doubts.append("the name of a program in it is known only when it runs")
        for inner in wrappers.inner_commands(argv):
            self._add_argv(inner, redirects, nesting + 1)
        scripts = list(wrappers.inner_scripts(argv))
        if wrappers.runs_its_input(argv):
            scripts += list(_inline_input(redirects)) or [Word("", "", literal=False)]
        for script in scripts:
            if not script.literal:
                self.doubts.append("a shell in it runs text that is known only when it runs")
            self.add_script(script.value, nesting + 1)


def _check_limit(count: int, limit: int, unit: str) -> None:
    if count > limit:
        raise TooLongError(f"the call is over the limit of {limit:,} {unit}")


def _spelled(argv: Argv) -> list[str]:
    """The words as they are usually written: `/bin/r'm' "-rf"` is `rm -rf`."""
    words = [one.value if _PLAIN_WORD.fullmatch(one.value) else one.written for one in argv]
    return [wrappers.program(argv[0]), *words[1:]] if words[0].startswith("/") else words


def _without_comments(tree: Tree) -> str:
    """A comment is the agent's description of a command, by another way."""
    source = bytearray(tree.source)
    for node in reversed(tree.nodes):
        if node.type == "comment":
            del source[node.start_byte : node.end_byte]
    return source.decode()


def _last_command(node: Node | None) -> Node | None:
    """The parser hangs the redirection of `a && b > file` on the whole list, and the shell on `b`."""
    while node and node.type in ("list", "pipeline", "negated_command", "redirected_statement"):
        redirected = node.type == "redirected_statement"
        node = node.child_by_field_name("body") if redirected else node.named_children[-1]
    return node


def _redirects_a_block(node: Node) -> bool:
    """Whether `node` redirects no single command, as do `> file` and `{ a; b; } > file`."""
    return node.type == "redirected_statement" and getattr(_last_command(node), "type", None) != "command"


def _redirects(command: Node) -> Iterator[Node]:
    holder: Node | None = command
    while holder and _last_command(holder) == command:
        for redirect in holder.named_children:
            if redirect.type.endswith("_redirect"):
                yield redirect
                yield from redirect.children_by_field_name("redirect")  # those after a here-document's `<<`
        holder = holder.parent


def _file_redirections(redirects: list[Node]) -> Iterator[str]:
    for redirect in redirects:
        if targets := redirect.children_by_field_name("destination"):
            yield text(redirect, targets[0].end_byte)


def _inline_input(redirects: list[Node]) -> Iterator[Word]:
    """The text of here-documents and here-strings."""
    for redirect in redirects:
        if redirect.type == "herestring_redirect":
            yield word(redirect.named_children[-1])
        for body in redirect.named_children:
            if body.type == "heredoc_body":
                yield Word("", text(body), is_quoted_heredoc(body) or not set(text(body)) & set("$`\\"))
