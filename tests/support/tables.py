"""One small table, saved in any form."""

from laya_mlx.questions import parse_questions
from tests.support.tiny import QUESTIONS

ASKED = parse_questions(QUESTIONS)
EXPECTED = [("café, now", [1, 0, 0], [0, 0, 1], [0, 1]), ("an error", [0, 1, 0], [1, 0, 0], [1, 0])]


def save(folder, content, name="rows.csv"):
    (path := folder / name).write_bytes(content if isinstance(content, bytes) else content.encode())
    return path


WORDS = {"type": "noul", "labels": {"true": "spam", "false": "ham"}}
RATING = {"type": "score", "criteria": ["1 star", "2 stars", "3 stars", "4 stars", "5 stars"]}
