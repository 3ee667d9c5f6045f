"""What is timed. Each repeat draws new lengths and new words, so no cache and no round size helps."""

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
    calls: Sequence[Sequence[tuple[int, int]]]  # for each call of a turn, each state's least and most tokens
    questions: int
    fill: bool = False  # the length is the whole row's

    def turn(self, tok: Tokenizer, seed: int, same_lengths: bool = False) -> list[Call]:
        rng, sizes = random.Random(f"{self} {seed}"), random.Random(f"{self} {same_lengths or seed} lengths")
        asked, drawn = (
            questions(self.questions),
            [[sizes.randint(*one) for one in call] for call in self.calls],
        )
        if self.fill:
            [[length]], [(frame, _)] = drawn, Call([""], asked).shapes(tok)
            return [Call([message(tok, length - frame, rng)], asked, self.calls[0][0][1])]
        orders = [rng.sample(lengths, len(lengths)) for lengths in drawn]
        return [Call([message(tok, length, rng) for length in lengths], asked) for lengths in orders]


_INBOX = [(6, 9), (9, 13), (13, 18), (18, 25), (25, 37), (37, 60), (60, 120), (120, 260)]  # long-tailed
WORKLOADS = {
    "short": Workload([[(20, 68)]], 1),
    "questions-10": Workload([[(8, 24)]], 10),
    "questions-50": Workload([[(8, 24)]], 50),
    "ragged": Workload([_INBOX], 3),
    "row-512": Workload([[(385, 512)]], 1, fill=True),
    "row-1024": Workload([[(769, 1024)]], 1, fill=True),
    "sustained": Workload([[(8, 52)]] * 10, 1),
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
