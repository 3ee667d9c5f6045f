"""A checkpoint's tokenizer, in which a user's text is never a control token."""

import threading
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from typing import Any

import tokenizers
from cachetools import LRUCache

from ..compat import TransformersCall
from ..types import Ids

SPECIAL = ("cls_token", "sep_token", "pad_token", "mask_token")
_CACHED_TOKENS = 2**18

QuestionIds = tuple[Ids, tuple[Ids, ...]]


class Tokenizer(TransformersCall):
    def __init__(self, backend: tokenizers.Tokenizer, config: Mapping[str, Any]) -> None:
        backend.no_padding()
        backend.no_truncation()
        names = [config[key]["content"] if isinstance(config[key], dict) else config[key] for key in SPECIAL]
        ids: list[Any] = [backend.token_to_id(name) for name in names]
        if None in ids:
            raise ValueError(f"it has no token {names[ids.index(None)]!r}")
        backend.encode_special_tokens = True
        self.backend = backend
        self._questions: LRUCache[Any, QuestionIds] = LRUCache(_CACHED_TOKENS, _token_count)
        self._lock = threading.Lock()
        self.cls_token, self.sep_token, self.pad_token, self.mask_token = names
        self.cls_token_id, self.sep_token_id, self.pad_token_id, self.mask_token_id = ids

    def encode(self, text: str) -> list[int]:
        return list(self.encode_all([text])[0])

    def encode_all(self, texts: Iterable[str]) -> list[Ids]:
        scrubbed = [text.replace(self.mask_token, " ") for text in texts]
        return [tuple(one.ids) for one in self.backend.encode_batch_fast(scrubbed, add_special_tokens=False)]

    def decode(self, ids: Sequence[int], skip_special_tokens: bool = False) -> str:
        return self.backend.decode(list(ids), skip_special_tokens=skip_special_tokens)

    def encode_question(self, wording: str, options: tuple[str, ...]) -> QuestionIds:
        """The wording, and each option behind its MASK. Recent questions are cached; states never are."""
        with self._lock:
            found = self._questions.get((wording, options))
        if found is None:
            words, *rest = self.encode_all([wording, *(" " + text for text in options)])
            found = words, tuple((self.mask_token_id, *ids) for ids in rest)
            with self._lock, suppress(ValueError):  # raised for a question larger than the whole cache
                self._questions[wording, options] = found
        return found


def _token_count(question: QuestionIds) -> int:
    return len(question[0]) + sum(map(len, question[1]))
