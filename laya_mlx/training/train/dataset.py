"""Labelled examples as training rows: the rows of inference, with shuffled options."""

import math
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from ...checkpoint.tokenizer import Tokenizer
from ...data.labelled import Example, read_examples
from ...errors import InputError, TooLongError
from ...pipeline.prompt import Prompt
from ...questions import Question
from ...text import state_text
from ...types import Ids, Row
from ..boilerplate import wrapper
from .config import TrainConfig
from .keywords import deciding_words, neutral_answer

_CLEAR_NO = 0.05  # adding a text with a probability under this leaves another's label as it is
_WRAPPERS = 4096  # made once for a run
_WRAPPED_LENGTH = 48  # tokens; a longer state is read in windows, which hold only part of a letter
_NEUTRAL_ROWS = 0.1  # rows with no message in them, for each wrapped row


class TrainingRow(NamedTuple):
    row: Row
    target: np.ndarray  # over the row's slots
    offset: np.ndarray  # added to the logits in the loss, which undoes the thinning of "no" rows
    question: Any = None  # its id
    shown: tuple[int, ...] = ()  # the label in each slot


@dataclass
class Pair:
    prompt: Prompt
    state: Ids
    target: np.ndarray
    keep: float = 1.0  # the chance that an epoch has this pair, if its answer is "no"


def read_training_table(
    table: Any, questions: list[Question], labels_required: bool, labels: Any = None, **keywords: Any
) -> list[Example]:
    """`labels` maps a question's id to its column, where that has another name."""
    return read_examples(table, questions, labels_required=labels_required, label_columns=labels, **keywords)


def split(examples: Sequence[Example], settings: TrainConfig) -> tuple[list[Example], list[Example]]:
    """Training and validation examples. Copies of one state stay on one side."""
    texts = [state_text(example.state) for example in examples]
    distinct = list(dict.fromkeys(texts))
    if len(distinct) < 10:
        raise InputError(
            f"training needs at least 10 different labelled texts, and there are {len(distinct)}"
        )
    count = min(len(distinct) - 1, max(1, round(len(distinct) * settings.validation)))
    held = {
        distinct[index] for index in np.random.default_rng(settings.seed).permutation(len(distinct))[:count]
    }
    sides: tuple[list[Example], list[Example]] = [], []
    for example, text in zip(examples, texts, strict=True):
        sides[text in held].append(example)
    return sides


class Dataset:
    def __init__(
        self,
        examples: Sequence[Example],
        questions: Sequence[Question],
        tok: Tokenizer,
        max_len: int,
        settings: TrainConfig,
    ) -> None:
        self.max_len, self.settings, self.stop = max_len, settings, tuple(tok.encode("a.")[1:])
        self.states = tok.encode_all(state_text(example.state) for example in examples)
        self.pairs: list[Pair] = []
        self.negatives: dict[Any, list[Ids]] = {}  # for each noul, the texts that are a clear "no"
        self.wrappers: dict[Any, list[tuple[Ids, Ids]]] = {}  # for each question, those that leave it alone
        self.neutral: list[Pair] = []  # empty states, with the answer to a text that tells nothing
        rng = np.random.default_rng(settings.seed)
        sides = tok.encode_all(
            side.strip() for _ in range(_WRAPPERS if settings.wrappers else 0) for side in wrapper(rng)
        )
        for question in questions:
            prompt = Prompt.of(question, tok)
            pairs = [
                Pair(prompt, state, example.targets[question.id])
                for example, state in zip(examples, self.states, strict=True)
                if question.id in example.targets
            ]
            fewest = (
                sorted(map(len, prompt.spans))[-2:] if question.type == "choice" else map(len, prompt.spans)
            )
            needed = len(prompt.words) + sum(fewest) + 4 + max((len(pair.state) for pair in pairs), default=0)
            if needed > max_len:
                raise TooLongError(
                    f"question {question.id!r} and the longest text take {needed:,} tokens, and a row holds "
                    f"{max_len:,}. A label belongs to its whole text, so raise --max-len or split that text"
                )
            if question.type == "noul":
                self.negatives[question.id] = [pair.state for pair in pairs if pair.target[1] < _CLEAR_NO]
            if question.type == "noul" and settings.negatives:
                _thin(pairs, settings.negatives)
            if sides and pairs:
                self._prepare_wrappers(pairs, list(zip(sides[::2], sides[1::2], strict=True)))
            self.pairs += pairs

    def _prepare_wrappers(self, pairs: list[Pair], wrappers: list[tuple[Ids, Ids]]) -> None:
        prompt, states = pairs[0].prompt, [pair.state for pair in pairs]
        targets = np.stack([pair.target for pair in pairs])
        neutral = neutral_answer(states, targets)
        if prompt.question.type == "noul":
            deciding = deciding_words(states, targets, int(neutral.argmin()))
            wrappers = [(before, after) for before, after in wrappers if deciding.isdisjoint(before + after)]
        self.wrappers[prompt.question.id] = wrappers or [((), ())]
        count = math.ceil(len(pairs) * self.settings.wrappers * _NEUTRAL_ROWS)
        self.neutral += [Pair(prompt, (), neutral.astype(np.float32))] * count

    def draw(self, rng: np.random.Generator, training: bool) -> list[TrainingRow]:
        """One epoch. For validation, texts are whole and a choice shows as many options as fit."""
        rows = []
        for pair in self.pairs + self.neutral * training:
            keep = 1.0 if pair.target[0] <= 0.5 else pair.keep
            if rng.random() >= keep:
                continue
            state = pair.state
            if training and state and self.settings.haystack and rng.random() < self.settings.haystack:
                state = self._among_negatives(pair, rng)
            if training and self.wrappers and rng.random() < (self.settings.wrappers if state else 0.75):
                state = self._wrapped(state, pair.prompt, rng)
            if training and self.settings.dropout:
                stays = (rng.random(len(state)) >= self.settings.dropout).tolist()
                state = tuple(token for token, stay in zip(state, stays, strict=True) if stay) or state
            shown = self._shown(pair, rng, training)
            target = pair.target[shown]
            offset = np.where(shown == 0, np.log(pair.keep), 0)
            row, key = pair.prompt.row(state, labels := tuple(shown.tolist())), pair.prompt.question.id
            rows.append(TrainingRow(row, target / target.sum(), offset, key, labels))
        return rows

    def _wrapped(self, state: Ids, prompt: Prompt, rng: np.random.Generator) -> Ids:
        """As in a window of a letter: the text, and as much as fits of what stands around it."""
        wrappers = self.wrappers[prompt.question.id]
        before, after = wrappers[rng.integers(len(wrappers))]
        room = min(
            max(_WRAPPED_LENGTH - len(state), len(state) // 2), self.max_len - prompt.size - len(state)
        )
        room = min(max(room, 0), len(before) + len(after))
        lead = int(rng.integers(max(0, room - len(after)), min(room, len(before)) + 1))
        return before[len(before) - lead :] + state + after[: room - lead]

    def _among_negatives(self, pair: Pair, rng: np.random.Generator) -> Ids:
        """As in a window of a long state: the text, with up to four others that leave its answer as it is."""
        state, negatives = pair.state, self.negatives.get(pair.prompt.question.id)
        if not negatives:
            return state
        for index in rng.integers(len(negatives), size=rng.integers(1, 5)):
            if pair.prompt.size + len(state) + len(negatives[index]) + len(self.stop) <= self.max_len:
                stop = self.stop[: rng.integers(2) * len(self.stop)]
                state = (
                    state + stop + negatives[index] if rng.random() < 0.5 else negatives[index] + stop + state
                )
        return state

    def _shown(self, pair: Pair, rng: np.random.Generator, training: bool) -> np.ndarray:
        prompt, count = pair.prompt, len(pair.target)
        if prompt.question.type != "choice":
            return rng.permutation(count) if training else np.array(prompt.question.order)
        if training and (fewest := self.settings.fewest_options) and count > fewest:
            # Log-uniform, so most rows are short. The 1.25 makes some of them show every option.
            count = min(count, round(fewest * (1.25 * count / fewest) ** rng.random()))
        # The likeliest labels come first and the others follow at random, so any prefix holds the answer.
        # A label under a hundredth of the top one's probability counts as one of the others.
        floor = 1e-2 * pair.target.max()
        ranked = np.argsort(-np.maximum(pair.target, rng.random(len(pair.target)) * floor))
        if count < len(ranked) and (pair.target > 25 * floor).mean() > 0.5:
            # A flat target has no answer to hold. What it teaches is in any labels that it rules out.
            likely, ruled_out = (
                rng.permutation(np.flatnonzero(side)) for side in (pair.target > floor, pair.target <= floor)
            )
            ranked = np.r_[likely[:1], ruled_out, likely[1:]]
        room = self.max_len - len(prompt.words) - len(pair.state) - 4
        fits = np.cumsum([len(prompt.spans[option]) for option in ranked[:count]]) <= room
        return rng.permutation(ranked[:count][fits])


def _thin(pairs: list[Pair], ratio: float) -> None:
    """Keep about `ratio` "no" rows for each "yes", preferring those with a word typical of yeses."""
    yes = np.array([pair.target[1] >= 0.5 for pair in pairs], bool)
    if not yes.any() or (~yes).sum() <= ratio * yes.sum():
        return
    seen = Counter(token for pair in pairs for token in set(pair.state))
    agreed = Counter(
        token for pair, true in zip(pairs, yes, strict=True) if true for token in set(pair.state)
    )
    # How often a text's most telling token comes with a yes elsewhere. The 2 discounts a token seen once.
    telling = [
        max(((agreed[token] - true) / (seen[token] + 2) for token in pair.state), default=0)
        for pair, true in zip(pairs, yes.tolist(), strict=True)
    ]
    keep = np.square(telling) + yes.mean() ** 2  # the base rate leaves every row some chance
    for _ in range(8):  # what clipping at 1 takes from some rows goes to the others
        keep = np.minimum(1, keep * ratio * yes.sum() / keep[~yes].sum())
    for pair, chance in zip(pairs, keep.tolist(), strict=True):
        pair.keep = chance
