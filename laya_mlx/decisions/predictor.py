"""What the decisions in this folder ask of an Agent or a Router, which are built on top of them."""

from collections.abc import Sequence
from typing import Any, Protocol

from ..options import Options
from ..pipeline.steps import Steps
from ..questions import Questions, State
from ..types import Result


class Predictor(Protocol):
    def predict(self, state: State, questions: Questions, **keywords: Any) -> Result: ...

    def run(self, states: Sequence[State], questions: Questions, options: Options) -> list[Result]: ...

    def steps(
        self, states: Sequence[State], questions: Questions, options: Options
    ) -> Steps[list[Result]]: ...
