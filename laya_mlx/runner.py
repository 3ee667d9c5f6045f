"""The calls that an Agent and a Router share. Each is a thin way into `steps`."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Self, Unpack

from .answers import mark_abstentions
from .errors import InputError
from .options import Keywords, Options
from .questions import Questions, State
from .results import Result
from .steps import Steps, arun, run


class Runner(ABC):
    @abstractmethod
    def _answer(self, states: Sequence[State], questions: Questions, options: Options) -> Steps[list[Result]]:
        """One result for each state, in order."""

    def steps(self, states: Sequence[State], questions: Questions, options: Options) -> Steps[list[Result]]:
        """Every prediction passes through here. Drive it with `steps.run` or `steps.arun`."""
        results = yield from self._answer(states, questions, options)
        if options.min_confidence is not None:
            for result in results:
                mark_abstentions(result["answers"].values(), options.min_confidence)
        return results

    def predict(
        self, state: State, questions: Questions, lang: str | None = None, **keywords: Unpack[Keywords]
    ) -> Result:
        """Answer every question about one state."""
        return run(self.steps([state], questions, Options.of(keywords, lang=lang)))[0]

    system_one = predict

    async def apredict(
        self, state: State, questions: Questions, lang: str | None = None, **keywords: Unpack[Keywords]
    ) -> Result:
        """`predict` for asyncio. Calls that wait together share a batch."""
        return (await arun(self.steps([state], questions, Options.of(keywords, lang=lang))))[0]

    def predict_long(
        self,
        state: State,
        questions: Questions,
        *,
        aggregate: str = "auto",
        batch_size: int | None = None,
        lang: str | None = None,
        **keywords: Unpack[Keywords],
    ) -> Result:
        """`predict` with the reference's narrower windows, which overlap by half."""
        if aggregate != "auto":
            raise InputError("aggregate must be 'auto'; give each question its own 'aggregate' instead")
        options = Options.of(keywords, lang=lang, batch_size=batch_size, long=True)
        return run(self.steps([state], questions, options))[0]

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:  # noqa: B027
        """Weights are freed with the last reference to them."""
