"""What is timed. A workload has the same lengths on every repeat and different words, so no cache helps."""

import random
from collections.abc import Sequence
from typing import Any, NamedTuple

from laya_mlx.checkpoint.tokenizer import Tokenizer
from laya_mlx.model.config import Config
from laya_mlx.pipeline.prompt import Prompt
from laya_mlx.questions import parse_questions

_THINGS = ["order", "card", "account", "phone", "bill", "ticket", "room", "report", "plan", "package"]
_FAULTS = ["late", "wrong", "missing", "broken", "blocked", "slow", "lost", "closed"]
_TIMES = ["today", "again", "since last week", "after the update", "for the second time"]
_TEMPLATES: list[dict[str, Any]] = [
    {
        "type": "choice",
        "instructions": "Who should look at the {}?",
        "criteria": ["sales", "support", "legal"],
    },
    {"type": "noul", "instructions": "Is the {} mentioned?"},
    {"type": "score", "instructions": "How urgent is the {}?", "criteria": ["low", "medium", "high"]},
    {"type": "choice", "instructions": "What happened to the {}?", "criteria": _FAULTS[:5]},
    {"type": "noul", "instructions": "Do they want a new {}?"},
]


class Call(NamedTuple):
    states: list[str]
    questions: dict[str, Any]
    max_len: int | None = None

    def shapes(self, tok: Tokenizer) -> list[tuple[int, int]]:
        """The tokens and the options of each row."""
        prompts = [Prompt.of(question, tok) for question in parse_questions(self.questions)]
        return [(p.size + len(ids), len(p.spans)) for ids in tok.encode_all(self.states) for p in prompts]


class Workload(NamedTuple):
    calls: Sequence[Sequence[int]]  # for each call of a turn, its states' lengths in tokens
    questions: int
    fill: bool = False  # the length is the whole row's

    def turn(self, tok: Tokenizer, seed: int) -> list[Call]:
        rng = random.Random(f"{self} {seed}")
        asked = questions(self.questions)
        if self.fill:
            [[length]], [(frame, _)] = self.calls, Call([""], asked).shapes(tok)
            return [Call([message(tok, length - frame, rng)], asked, length)]
        orders = [rng.sample(lengths, len(lengths)) for lengths in self.calls]
        return [Call([message(tok, length, rng) for length in lengths], asked) for lengths in orders]


WORKLOADS = {
    "short": Workload([[44]], 1),
    "questions-10": Workload([[16]], 10),
    "questions-50": Workload([[16]], 50),
    "ragged": Workload([[8, 11, 15, 21, 30, 46, 80, 190]], 3),  # long-tailed, as an inbox is
    "row-512": Workload([[512]], 1, fill=True),
    "row-1024": Workload([[1024]], 1, fill=True),
    "sustained": Workload([[12 + 4 * (step * 7 % 10)] for step in range(10)], 1),
}


def questions(count: int) -> dict[str, Any]:
    """Up to fifty distinct questions, of all three types."""
    asked = [t | {"instructions": t["instructions"].format(thing)} for thing in _THINGS for t in _TEMPLATES]
    return {f"q{index}": question for index, question in enumerate(asked[:count])}


def prose(sentences: int, rng: random.Random) -> str:
    return " ".join(
        f"My {rng.choice(_THINGS)} {rng.randrange(100)} is {rng.choice(_FAULTS)} {rng.choice(_TIMES)}."
        for _ in range(sentences)
    )


def message(tok: Tokenizer, tokens: int, rng: random.Random) -> str:
    return tok.decode(tok.encode(prose(tokens // 6 + 1, rng))[:tokens]).strip()


def needed_flops(config: Config, shapes: Sequence[tuple[int, int]]) -> int:
    """The matrix arithmetic that these rows cannot do without.

    That leaves out padding, keys beyond a local layer's reach, and the last head layer's unread tokens.
    """
    d, total = config.width, 0
    for tokens, options in shapes:
        reach = min(config.reach, tokens - 1)
        near = tokens * (2 * reach + 1) - reach * (reach + 1)
        for local in config.local:
            total += tokens * (4 * d + 3 * config.mlp_width) * d + 2 * d * (near if local else tokens**2)
        for layer in range(config.head_layers):
            read = options + 1 if layer == config.head_layers - 1 else tokens
            total += (2 * tokens + 10 * read) * d * d + 2 * d * read * tokens
        total += options * d * d
    return 2 * total
