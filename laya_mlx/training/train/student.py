"""A new student: a small Laya model with a vocabulary made for its own texts and questions."""

import math
from collections.abc import Sequence
from pathlib import Path

import mlx.core as mx
import numpy as np
import tokenizers
from tokenizers import decoders, models, normalizers, pre_tokenizers, trainers

from ...checkpoint.tokenizer import Tokenizer
from ...errors import InputError, TooLongError
from ...files import write_json
from ...model.config import EMBEDDINGS, Config
from ...pipeline.prompt import Prompt
from ...questions import Questions, parse_questions
from ..base_model import NEW_HEADS, SMALLEST_WINDOW, BaseModel, fresh
from . import student_init

_SPECIAL = {"pad_token": "[PAD]", "cls_token": "[CLS]", "sep_token": "[SEP]", "mask_token": "[MASK]"}
_POSITIONS = 8192


def new_student(
    texts: Sequence[str],
    questions: Questions,
    folder: Path,
    words: BaseModel | None,
    size: tuple[int, int],
    seed: int,
) -> BaseModel:
    """`size` is (width, layers). Embeddings start from those of `words`; `folder` takes the tokenizer."""
    width, layers = size
    if width % 64 or not 0 < width <= 768 or not 2 <= layers <= 24:
        raise InputError("a student's width must be a multiple of 64 up to 768, with 2 to 24 layers")
    parsed = parse_questions(questions)
    wordings = [
        text for question in parsed for text in (question.prompt, *(" " + o for o in question.options))
    ]
    tok = _vocabulary(texts, wordings, folder)
    head = max(Prompt.of(question, tok).size for question in parsed)
    longest = max(map(len, tok.encode_all(texts)))
    if head + longest > _POSITIONS:
        raise TooLongError(
            f"the longest text and question take {head + longest:,} tokens, over {_POSITIONS:,}"
        )
    cfg = NEW_HEADS | {"encoder": "student", "questions": dict(questions), "window": SMALLEST_WINDOW}
    cfg |= {
        "head_max_len": head + 16,
        "max_len": min(_POSITIONS, 64 * math.ceil((head + max(64, longest)) / 64)),
    }
    encoder_cfg = {
        "model_type": "modernbert",
        "vocab_size": tok.backend.get_vocab_size(),
        "hidden_size": width,
        "intermediate_size": width,
        "num_attention_heads": width // student_init.head_size(width),
        "num_hidden_layers": layers,
        "layer_types": ["sliding_attention"] + ["full_attention"] * (layers - 1),
        "local_attention": 4,  # two tokens each way: enough to read a neighbour
        "rope_parameters": {
            "full_attention": {"rope_theta": 10000.0, "rope_type": "default"},
            "sliding_attention": {"rope_theta": student_init.local_theta(width), "rope_type": "default"},
        },
        "max_position_embeddings": _POSITIONS,
        "pad_token_id": tok.pad_token_id,
        **dict.fromkeys(["bos_token_id", "cls_token_id"], tok.cls_token_id),
        **dict.fromkeys(["eos_token_id", "sep_token_id"], tok.sep_token_id),
    }
    rng = np.random.default_rng(seed)
    weights = {name: fresh(name, shape, rng) for name, shape in Config.of(encoder_cfg, cfg).shapes().items()}
    kinds = np.full(tok.backend.get_vocab_size(), student_init.TEXT)
    kinds[list(tok.backend.get_added_tokens_decoder())] = student_init.OTHER
    kinds[[tok.encode(question.prompt)[0] for question in parsed]] = student_init.QUESTION
    first = student_init.initial_weights(
        _embeddings(tok, words, width // 2, rng), kinds.tolist(), tok.mask_token_id
    )
    weights |= {name: mx.array(array.astype(np.float32)) for name, array in first.items()}
    return BaseModel(cfg, encoder_cfg, weights, tok, folder)


def _vocabulary(texts: Sequence[str], wordings: Sequence[str], folder: Path) -> Tokenizer:
    """Byte-level BPE, plus one token for each whole question and option, which keeps rows very short."""
    backend = tokenizers.Tokenizer(models.BPE())
    backend.normalizer = normalizers.Sequence(
        [
            normalizers.NFKC(),
            normalizers.Lowercase(),
            normalizers.Replace("\u2019", "'"),  # as phones type it
            normalizers.Replace(
                tokenizers.Regex(r"\s+"), " "
            ),  # a word reads the same at the start of a line
        ]
    )
    backend.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=True)
    backend.decoder = decoders.ByteLevel()
    trainer = trainers.BpeTrainer(
        vocab_size=8192,
        min_frequency=3,  # a rarer token would not be seen often enough to be learned
        special_tokens=list(_SPECIAL.values()),
        initial_alphabet=pre_tokenizers.ByteLevel.alphabet(),
        show_progress=False,
    )
    backend.train_from_iterator(texts, trainer)
    whole = [wording.replace(_SPECIAL["mask_token"], " ") for wording in dict.fromkeys(wordings)]
    backend.add_tokens([tokenizers.AddedToken(text, single_word=True, normalized=False) for text in whole])
    backend.save(str(folder / "tokenizer.json"), pretty=False)
    write_json(folder / "tokenizer_config.json", _SPECIAL | {"tokenizer_class": "PreTrainedTokenizerFast"})
    return Tokenizer(backend, _SPECIAL)


def _embeddings(tok: Tokenizer, words: BaseModel | None, width: int, rng: np.random.Generator) -> np.ndarray:
    """Unit vectors: the main components of each token's meaning in `words`, set apart by noise."""
    count = tok.backend.get_vocab_size()
    table = rng.standard_normal((count, width)) / width**0.5
    if words:
        known = np.array(words.weights[EMBEDDINGS].astype(mx.float32))
        spelt = words.tok.encode_all(tok.decode([index]).replace("_", " ") for index in range(count))
        means = np.stack([known[list(ids)].mean(0) for ids in spelt])
        means -= means.mean(0)
        main = means @ np.linalg.eigh(means.T @ means)[1][:, -width:]
        table *= 0.3  # enough noise to tell apart two tokens that `words` spells alike
        table[:, : main.shape[1]] += main / np.linalg.norm(main, axis=1, keepdims=True)
    return table / np.linalg.norm(table, axis=1, keepdims=True)
