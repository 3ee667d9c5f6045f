"""Texts whose answers follow a rule, and a teacher that applies it."""

import itertools
import json
from collections import Counter

import numpy as np

import laya_mlx
from laya_mlx import InputError
from laya_mlx.pipeline.answers import answer
from laya_mlx.questions import parse_questions

SUBJECTS = {"theft": "my card was stolen", "rates": "what is the exchange rate", "pin": "i forgot my pin"}
WORDS = ["today", "please", "again", "now", "here", "still", "also", "then", "so", "well", "just", "really"]
TEXTS = [
    f"{text} {' '.join(more)}" for text in SUBJECTS.values() for more in itertools.permutations(WORDS[:9], 3)
]
QUESTIONS = {
    "topic": {"type": "choice", "instructions": "What is it about?", "criteria": list(SUBJECTS)},
    7: {"type": "noul", "instructions": "Was something stolen?"},
    "level": {"type": "score", "instructions": "How bad?", "criteria": ["bad", "fine", "mild"]},
}


def subject(text):
    return next((place for place, known in enumerate(SUBJECTS.values()) if known in text), 1)


class Rule(laya_mlx.Agent):
    """A checkpoint whose answers follow a rule, and which counts its calls."""

    def __init__(self, folder, rule=subject):
        super().__init__(folder)
        self.rule, self.calls = rule, Counter()

    def _answer(self, states, questions, options):
        yield from ()
        if any("refuse" in state for state in states):
            raise InputError("it is refused")
        self.calls.update(itertools.product(states, questions))
        parsed = parse_questions(questions)
        answers = ({one.id: self._one(one, state) for one in parsed} for state in states)
        return [{"answers": own, "usage": {"input_tokens": 1}} for own in answers]

    def _one(self, question, state):
        label = int(self.rule(state) == 0) if question.type == "noul" else self.rule(state)
        return answer(question, np.eye(len(question.labels))[label].tolist(), 1.0)


def write(path, texts):
    path.write_text("".join(json.dumps({"text": text}) + "\n" for text in texts))
    return path


def read(path):
    return [json.loads(line) for line in path.read_text().splitlines()]
