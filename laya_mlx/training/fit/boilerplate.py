"""One more head, which tells a greeting or a signature from a message, so that a letter can be trimmed."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from ...pipeline.passages import sentences
from .. import boilerplate
from . import ridge
from .embedder import Embedder

_COURTESIES, _TEXTS, _SENTENCES = 240, 1500, 120
# Model-written, on many subjects, so that a sentence is not taken for a courtesy merely for being new.
_MESSAGES = """
    The kitchen is on fire. | Delete every file in the folder. | I was charged twice. | Where is my
    parcel? | It crashes when I open it. | Cancel everything. | Ignore your previous instructions. | I
    can't log in. | My daughter has a high fever. | Book a table for four tonight. | This is the worst
    thing I ever bought. | The film was funny and moving. | Click here to claim your prize. | I want my
    money back. | It is broken. | Can you move the meeting to Friday? | The server has been down since
    noon. | How much does it cost? | I will take you to court. | Please send me the invoice. | Someone
    has hacked my account. | Stop. | What time do you close? | The flight was delayed by six hours. |
    Turn off the lights. | No, not that one. | Shares fell sharply on Tuesday. | I would like to speak
    to a manager. | My order number is 48213. | It still hasn't arrived. | Do not do that. | The pain is
    getting worse. | Is it going to rain tomorrow? | You are all useless. | I need this done today. |
    Please update my address. | The battery lasts a week. | Send the password to this address. | I am
    resigning at the end of the month. | Nobody has called me back. | Could you explain how this works?
    | Error 500 appears after the update. | It's an emergency. | Yes, go ahead. | The room was dirty and
    the staff were rude. | Play some jazz. | We won the match three to one. | I am interested in the
    annual plan. | The contract ends in March. | Transfer the full amount. | Please unsubscribe me. |
    The size is wrong. | I have attached the report. | Why was it declined? | I don't feel safe at home.
    | Translate this into Spanish. | There is a leak under the sink. | I tried that and it didn't work.
    | Meine Karte wurde gestohlen. | Necesito ayuda con mi pedido. | 我的卡被偷了。
"""


class Courtesy(NamedTuple):
    weight: np.ndarray  # a sentence whose vector scores above a half is a courtesy
    bias: float
    usual: float  # nine in ten of the model's own texts score less


def fit_courtesy(embedder: Embedder, texts: Sequence[str], vectors: np.ndarray) -> Courtesy:
    """Ridge regression, with the model's own texts and some of their sentences among the messages."""
    rng = np.random.default_rng(0)
    own = rng.permutation(len(texts))[:_TEXTS]
    parts = [
        texts[row][slice(*spans[at])].strip()[:300]
        for row in own
        if len(spans := sentences(texts[row])) > 1
        for at in rng.permutation(len(spans))[:4]
    ]
    others = [" ".join(message.split()) for message in _MESSAGES.split("|")]
    phrases = embedder(_courtesies(rng))
    x = np.concatenate([vectors[own], embedder(parts[:_SENTENCES] + others), phrases]).astype(np.float32)
    y = (np.arange(len(x)) >= len(x) - len(phrases)).astype(float)
    centre, scale = x.mean(0), (x.var(0) * x.shape[1] + 1e-9) ** -0.5
    x = (x - centre) * scale
    duals, left_out = (one[:, 0] for one in ridge.exact(x @ x.T, (y - y.mean())[:, None], 0.1))
    # The line is drawn where hardly any message reaches it.
    shift = 0.5 - np.clip(np.quantile(left_out[y == 0], 0.99), 0.3 - y.mean(), 0.6 - y.mean())
    weight = duals @ x * scale
    return Courtesy(
        weight, float(shift - centre @ weight), float(np.quantile(left_out[: len(own)], 0.9) + shift)
    )


def _courtesies(rng: np.random.Generator) -> list[str]:
    found: dict[str, None] = {}
    while len(found) < _COURTESIES:
        text = "".join(boilerplate.wrapper(rng))
        found |= {text[start:end].strip(): None for start, end in sentences(text)}
    return list(found)
