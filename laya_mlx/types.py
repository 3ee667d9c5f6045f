"""The records that pass between stages. Results are plain dicts, as in the PyTorch reference."""

from collections.abc import Callable
from typing import TYPE_CHECKING, Any, NamedTuple, NotRequired, Required, TypedDict

if TYPE_CHECKING:
    import numpy as np

Ids = tuple[int, ...]


class Limits(NamedTuple):
    """A checkpoint's sizes, in tokens."""

    max_len: int
    head_max_len: int
    positions: int  # the longest row that the encoder can take
    window: int | None = None  # the length of its longer training texts, if it says


class Row(NamedTuple):
    ids: Ids
    markers: Ids  # where each option's MASK stands
    qtype: int


class Output(NamedTuple):
    """What the model makes of one row."""

    logits: "np.ndarray"  # one per marker; from a fitted model, one for each option of all its questions
    action_logits: "np.ndarray"
    act: float  # the softmax of `action_logits`, at "act"


# Whether a window is unlike a model's training texts, from its text and the output of its first row.
ScopeTest = Callable[[str, Output], bool]


class Window(TypedDict):
    """The window that decided an answer, when a state took several."""

    index: int
    token_start: int
    token_end: int
    count: int
    lowest: dict[Any, float]  # per label, the least probability that any window in scope gave it
    out_of_scope_count: NotRequired[int]  # of windows that are unlike the model's training texts
    text_start: NotRequired[int]  # with `explain`: its characters in the state, or in a dict's or list's JSON
    text_end: NotRequired[int]


class Answer(TypedDict, total=False):
    type: Required[str]
    choice: Any
    score: float
    noul: float
    legend: dict[str, str]
    probabilities: dict[Any, float]
    confidence: float
    answer_confidence: float
    action: dict[str, float]
    window: Window
    out_of_scope: bool  # only ever true: the state is unlike the model's training texts
    low_confidence: bool
    abstention: str
    abstention_threshold: float
    model: str  # with a fallback, the checkpoint that gave this answer


class Usage(TypedDict, total=False):
    input_tokens: Required[int]
    output_tokens: Required[int]
    state_tokens: int
    state_tokens_dropped: int
    truncated: bool
    truncated_questions: list[Any]
    cut_questions: list[Any]  # questions whose own instructions or options were cut
    options: dict[Any, dict[str, int | None]]
    windows: int


class ReadRow(TypedDict):
    """One row as the model read it."""

    question: Any
    window: int
    round: int
    token_start: int
    token_end: int
    tokens: int
    text: str


class Result(TypedDict, total=False):
    model: Required[str]
    answers: Required[dict[Any, Answer]]
    usage: Required[Usage]
    routing: dict[str, Any]
    tournament: dict[Any, dict[str, Any]]
    shortlist: dict[Any, dict[str, Any]]
    explain: list[ReadRow]
