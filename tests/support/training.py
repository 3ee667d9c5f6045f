"""Small labelled tables that a tiny model can learn."""

import json
import random

from tests.support.tiny import QUESTIONS

ASKED = {"team": QUESTIONS["team"], "refund": QUESTIONS["refund"]}
CUES = {"billing": "card", "technical": "error", "other": "parcel"}


def messages(count, seed=0):
    rng = random.Random(seed)
    for _ in range(count):
        team, refund = rng.choice(list(CUES)), rng.random() < 0.25
        words = [
            *rng.sample(["my", "the", "today", "help", "order", "reply", "quick"], 3),
            CUES[team],
            *["money"] * refund,
        ]
        yield {"text": "I " + " ".join(rng.sample(words, len(words))), "team": team, "refund": refund}


def table(path, rows):
    path.write_text("".join(json.dumps(row) + "\n" for row in rows))
    return path
