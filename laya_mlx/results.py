"""The shapes of what `predict` returns: plain dicts, as in the PyTorch reference."""

from typing import Any, Required, TypedDict


class Window(TypedDict):
    """The window that decided an answer, when a state took several."""

    index: int
    token_start: int
    token_end: int
    count: int
    lowest: dict[Any, float]  # per label, the least probability that any window gave it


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
