"""Names that exist only for programs written against PyTorch `laya` or laya-mlx 0.5.0; see docs/moving.md.

Nothing else in the package needs them. Two more must stand beside their code: `agent.RLAgent`, and the
`description` that `Router.register` ignores.
"""

import difflib
from collections.abc import Collection, Mapping
from typing import Any

from .errors import InputError

MODEL_ALIASES = {
    **dict.fromkeys(["en", "laya", "default"], "english"),
    **dict.fromkeys(["ml", "multi", "laya-multilingual"], "multilingual"),
    **dict.fromkeys(["typed", "typed_decisions", "decisions", "laya-typed-decisions"], "typed-decisions"),
}
PRESET_ALIASES = {"model_router": "router"}

# Keywords that are accepted and have no effect, by the call that takes them.
IGNORED_KEYWORDS = {
    # Rows are never padded, questions are always cached, and every model is an encoder.
    "load": {"compile", "cache_prompts", "pad_to_multiple", "vegaml"},
    "Router": {"vegaml"},
    "predict": {"sort_by_length"},  # rows are always packed by length
    "predict_long": {"sort_by_length", "aggregate"},
}


def without_ignored(call: str, keywords: Mapping[str, Any], known: Collection[str] = ()) -> dict[str, Any]:
    """The `known` keywords of a call. One that is neither known nor ignored raises, as Python would."""
    for name in keywords.keys() - known - IGNORED_KEYWORDS[call]:
        meant = difflib.get_close_matches(name, known, 1)
        raise TypeError(f"unknown keyword {name!r}" + (f"; did you mean {meant[0]!r}?" if meant else ""))
    if keywords.get("vegaml"):
        raise InputError(
            "vegaml=True asks for upstream's decoder model, and laya-mlx runs only the encoder checkpoints; "
            "give vegaml=False, or leave it out"
        )
    if keywords.get("aggregate", "auto") != "auto":
        raise InputError("aggregate must be 'auto'; give each question its own 'aggregate' instead")
    return {name: value for name, value in keywords.items() if name in known}


class RunnerAliases:
    def system_one(self: Any, *arguments: Any, **keywords: Any) -> Any:
        """Another name for `predict`."""
        return self.predict(*arguments, **keywords)


class RouterAliases:
    def predict_many(self: Any, *arguments: Any, **keywords: Any) -> Any:
        """Another name for `predict_batch`."""
        return self.predict_batch(*arguments, **keywords)


class TransformersCall:
    def __call__(self: Any, text: str, add_special_tokens: bool = False) -> dict[str, list[int]]:
        """Call `agent.tok` as a `transformers` tokenizer, which is how those programs count tokens."""
        ids = self.encode(text)
        return {"input_ids": [self.cls_token_id, *ids, self.sep_token_id] if add_special_tokens else ids}
