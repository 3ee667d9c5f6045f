"""`load` and `Agent`: tokenise into rows, run them on the engine, and decode."""

import hashlib
import json
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from . import engine
from .checkpoint import DEFAULT_MODEL, Checkpoint, locate
from .checkpoint.folder import checkpoint_errors
from .checkpoint.locate import AGENT_CONFIG
from .checkpoint.temperatures import NEUTRAL, Temperatures
from .compat import without_ignored
from .decisions.fallback import Fallback
from .errors import InputError
from .frames import as_states
from .hooks import Callbacks, PredictContext, gather
from .options import Options
from .pipeline.fitted import FittedRequest
from .pipeline.prompt import Prompt
from .pipeline.prose import prose
from .pipeline.request import Request
from .pipeline.spec import ModelSpec
from .pipeline.steps import Steps, run, wait
from .pipeline.windows import Source
from .questions import Question, Questions, State, parse_questions
from .runner import Runner
from .text import state_text
from .types import Output, Result, Row

_ROWS_AT_ONCE = 1024  # about how many rows of a large call exist at a time


class Agent(Runner):
    """A loaded checkpoint: a folder, a hub id, or a short name such as "multilingual" or "starter".

    `dtype` is the precision on a GPU, float16 by default. A CPU computes in float32, by far its fastest,
    unless `exact_dtype` insists. `ignored` takes the keywords of other runtimes that `compat.py` lists.
    """

    def __init__(
        self,
        model_id_or_path: str | Path = DEFAULT_MODEL,
        device: str | None = None,
        token: str | None = None,
        subfolder: str | None = None,
        *,
        revision: str | None = None,
        local_files_only: bool = False,
        dtype: str | None = None,
        exact_dtype: bool = False,
        batch_size: int | None = None,
        calibration: str | Path | None = None,
        fallback: "Runner | str | Path | None" = None,
        fallback_below: float | None = None,
        hooks: Any = None,
        on_predict_start: Callbacks = None,
        on_predict_end: Callbacks = None,
        **ignored: Any,
    ) -> None:
        without_ignored("load", ignored)
        self.hooks = gather(hooks, on_predict_start, on_predict_end)
        self.name = f"{model_id_or_path}/{subfolder}" if subfolder else str(model_id_or_path)
        engine.choose(device, dtype)  # a mistake shows before any download
        self.batch_size = Options(batch_size=batch_size).batch_size
        self.checkpoint = Checkpoint(locate(model_id_or_path, subfolder, revision, token, local_files_only))
        self.cfg = self.checkpoint.cfg
        self.device, self.dtype = engine.choose(device, dtype, exact_dtype, self.checkpoint.config)
        with checkpoint_errors(self.checkpoint.folder / AGENT_CONFIG):
            self.spec = ModelSpec(self.name, self.cfg)
        self.temperatures = (
            Temperatures.read(calibration, self.cfg) if calibration else self.spec.temperatures
        )
        loading = engine.load(self.checkpoint, self.device, self.dtype)
        self.tok = self.checkpoint.tokenizer()
        self.model_runner = loading.result()
        self._scope, self._heads = self.spec.lexicon, self.spec.heads
        self._as_prose = self._learned_from_prose()
        if isinstance(fallback, str | Path):
            fallback = Agent(fallback, device, token, dtype=dtype, local_files_only=local_files_only)
        self.fallback = self._fallback = Fallback(self.spec, fallback, fallback_below) if fallback else None
        given = {
            "subfolder": subfolder,
            "revision": None if revision == "main" else revision,  # which would fetch a newer one
            "calibration": calibration and str(Path(calibration).expanduser().absolute()),
            "fallback": getattr(fallback, "name", None),
            "fallback_below": fallback_below,
        }
        # The keywords that bear on its answers, for a decision log to load it again by.
        self.loaded_with = {key: value for key, value in given.items() if value is not None}

    @property
    def questions(self) -> dict[str, Any] | None:
        """The only questions that a distilled or fitted checkpoint can answer; None for a general one."""
        return self.spec.questions

    @property
    def digest(self) -> str:
        """Twelve hex digits that change with whatever decides the answers: model, calibration or fallback."""
        deciding = [getattr(self.checkpoint, "digest", self.cfg), self.temperatures.as_config()]
        if self.fallback:
            teacher = self.fallback.teacher
            deciding += [getattr(teacher, "digest", type(teacher).__name__), self.fallback.chosen]
        return hashlib.sha256(json.dumps(deciding, sort_keys=True).encode()).hexdigest()[:12]

    def _learned_from_prose(self) -> bool:
        """Where a student does not say, its vocabulary does: one made from JSON has a token for `{"`."""
        if "prose" in self.cfg:
            return bool(self.cfg["prose"])
        return self.cfg.get("encoder") == "student" and all(
            len(self.tok.encode(opening)) > 1 for opening in ('{"', '["', '[{"')
        )

    def predict_batch(
        self,
        states: Iterable[State],
        questions: Questions,
        batch_size: int | None = None,
        lang: str | None = None,
        **keywords: Any,
    ) -> list[Result]:
        """Ask the same questions of many states. Results keep the states' order."""
        if isinstance(states, str | bytes | dict):
            raise InputError("predict_batch takes a list of states; use predict for one")
        return self.run(as_states(states), questions, Options.of(keywords, lang=lang, batch_size=batch_size))

    def forward(self, rows: Sequence[Row]) -> list[Output]:
        """The raw logits of rows built by hand, before any temperature."""
        return run(wait(engine.submit(self.model_runner, rows, self.batch_size)))

    def uncalibrated(self, states: Sequence[State], question: Question) -> list[tuple[np.ndarray, bool]]:
        """Each state's unrounded probabilities at temperature 1, and whether they took rounds."""
        return run(self._read(states, [question], Options(), NEUTRAL, lambda request: request.unrounded()))

    def _introduce(self, ctx: PredictContext, options: Options) -> Options:
        if (options.model or options.task) and not self._fallback:
            raise InputError(
                f"model= and task= choose among a Router's checkpoints; this is only {self.name}"
            )
        ctx.agent, ctx.model = self, self.name
        return options

    def _answer(self, states: Sequence[State], questions: Questions, options: Options) -> Steps[list[Result]]:
        if self._fallback:
            return (yield from self._fallback.answer(self._read, states, questions, options))
        parsed = parse_questions(questions)
        self.spec.check(parsed)
        return (yield from self._read(states, parsed, options))

    def _read(
        self,
        states: Sequence[State],
        questions: list[Question],
        options: Options,
        temperatures: Temperatures | None = None,
        finish: Callable[[Request | FittedRequest], Any] = lambda request: request.result(),
    ) -> Steps[list[Any]]:
        """Run each state's rows, round after round, and keep what `finish` makes of the finished request."""
        for state in states:  # a bad state is refused before any work is done
            state_text(state)
        results: list[Any] = []
        for requests in self._requests(states, questions, options):
            while rows := [row for request in requests for row in request.rows()]:
                running = engine.submit(self.model_runner, rows, options.batch_size or self.batch_size)
                outputs = iter((yield from wait(running)))
                for request in requests:
                    request.take(outputs, temperatures or self.temperatures)
            results += map(finish, requests)
        return results

    def _requests(
        self, states: Sequence[State], questions: list[Question], options: Options
    ) -> Iterator[list[Request | FittedRequest]]:
        """The states in chunks of bounded size, so that memory grows only with the results."""
        limits = self.checkpoint.limits
        asked = self._heads.asked(questions) if self._heads and questions else None
        prompts = [] if asked else [Prompt.of(question, self.tok) for question in questions]
        pin_budget = (options.max_len or limits.max_len) // 3
        chunk: list[tuple[State, str]] = []
        rows = 0
        for count, state in enumerate(states, 1):
            chunk.append((state, text := prose(state) if self._as_prose else state_text(state)))
            rows += max(1, len(prompts)) * (1 + len(text) // 1024)
            if rows >= _ROWS_AT_ONCE or count == len(states):
                encoded = self.tok.encode_all(text for _, text in chunk)
                sources = [
                    Source(value, ids, self.tok, pin_budget, self._as_prose)
                    for (value, _), ids in zip(chunk, encoded, strict=True)
                ]
                yield [
                    FittedRequest(source, asked, limits, options)
                    if asked
                    else Request(source, prompts, limits, options, self._scope)
                    for source in sources
                ]
                chunk, rows = [], 0


def as_agent(model: Agent | str | Path) -> Agent:
    """Load a name or a path. What is already loaded stays as it is."""
    return Agent(model) if isinstance(model, str | Path) else model


load = Agent
RLAgent = Agent  # its name in other runtimes; see compat.py
