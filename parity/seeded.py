"""An encoder and a tokenizer made from a seed, for stand-ins on a machine that can download nothing."""

import json
from pydoc_data.topics import topics

import numpy as np
from tokenizers import Tokenizer, decoders, models, pre_tokenizers, trainers

from .cases import CASES

_FIRST_SPECIAL = 50280
_SPECIAL = ["[UNK]", "[CLS]", "[SEP]", "[PAD]", "[MASK]"]  # at ModernBERT's ids


def seeded_tensor(name: str, shape: tuple[int, ...], rng: np.random.Generator, scale: float) -> np.ndarray:
    """Norms near one, biases near zero, and matrices that multiply their input's size by `scale`."""
    noise = rng.standard_normal(shape, np.float32)
    if len(shape) == 1:
        return 0.1 * noise + name.endswith("weight")
    return noise * shape[1] ** -0.5 * scale


def seeded_tokenizer() -> Tokenizer:
    """Byte-level BPE, learned from Python's own help texts and the parity cases."""
    tokenizer = Tokenizer(models.BPE())
    tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    tokenizer.decoder = decoders.ByteLevel()
    trainer = trainers.BpeTrainer(initial_alphabet=pre_tokenizers.ByteLevel.alphabet(), show_progress=False)
    tokenizer.train_from_iterator([*topics.values(), json.dumps(CASES, ensure_ascii=False)], trainer)

    learned = json.loads(tokenizer.to_str())
    vocab = learned["model"]["vocab"]
    vocab |= {f"unused{index}": index for index in range(len(vocab), _FIRST_SPECIAL)}
    tokenizer = Tokenizer.from_str(json.dumps(learned))
    tokenizer.add_special_tokens(_SPECIAL)
    return tokenizer
