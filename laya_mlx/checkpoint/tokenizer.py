"""A checkpoint's tokenizer, in which a user's text is never a control token."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import tokenizers

from ..types import Ids

SPECIAL = ("cls_token", "sep_token", "pad_token", "mask_token")


class Tokenizer:
    def __init__(self, backend: tokenizers.Tokenizer, config: Mapping[str, Any]) -> None:
        backend.no_padding()
        backend.no_truncation()
        names = [config[key]["content"] if isinstance(config[key], dict) else config[key] for key in SPECIAL]
        ids: list[Any] = [backend.token_to_id(name) for name in names]
        if None in ids:
            raise ValueError(f"it has no token {names[ids.index(None)]!r}")
        backend.encode_special_tokens = True
        self.backend = backend
        self.memo: dict[Any, Any] = {}  # recent questions, in tokens; states are never kept
        self.cls_token, self.sep_token, self.pad_token, self.mask_token = names
        self.cls_token_id, self.sep_token_id, self.pad_token_id, self.mask_token_id = ids

    def encode(self, text: str) -> list[int]:
        return list(self.encode_all([text])[0])

    def encode_all(self, texts: Iterable[str]) -> list[Ids]:
        scrubbed = [text.replace(self.mask_token, " ") for text in texts]
        return [tuple(one.ids) for one in self.backend.encode_batch_fast(scrubbed, add_special_tokens=False)]

    def decode(self, ids: Sequence[int], skip_special_tokens: bool = False) -> str:
        return self.backend.decode(list(ids), skip_special_tokens=skip_special_tokens)

    def __call__(self, text: str, add_special_tokens: bool = False) -> dict[str, list[int]]:
        """The `transformers` calling convention, with which programs count tokens."""
        ids = self.encode(text)
        return {"input_ids": [self.cls_token_id, *ids, self.sep_token_id] if add_special_tokens else ids}
