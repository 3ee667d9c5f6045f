"""A real checkpoint, small enough to build in a moment: seeded weights and a byte-level tokenizer."""

import json
from pathlib import Path

import numpy as np
import safetensors.numpy
from tokenizers import Tokenizer, decoders, models, pre_tokenizers, processors, trainers

from laya_mlx.checkpoint.upgrade import with_rope_parameters
from laya_mlx.checkpoint.write import write_checkpoint
from laya_mlx.model.config import Config

SPECIAL = {"pad_token": "[PAD]", "cls_token": "[CLS]", "sep_token": "[SEP]", "mask_token": "[MASK]"}
PROSE = """choice score noul question: level \
false: no, the statement does not hold true: yes, the statement holds
Which team should own this ticket? How urgent is it? Does the customer ask for a refund? \
billing technical other
My card was charged twice for one order and I want my money back. The app shows an error when I log in today.
Please help, the parcel has not arrived yet. Thank you for the quick reply about my account and payment."""
# The starter as the first release bundled it. Retraining the starter leaves this as it is.
STUDENT_V1 = str(Path(__file__).parents[1] / "release_1/starter")
QUESTIONS = {
    "team": {
        "type": "choice",
        "instructions": "Which team should own this ticket?",
        "criteria": {"billing": "charges", "technical": "errors", "other": None},
    },
    "urgency": {"type": "score", "instructions": "How urgent is it?", "criteria": ["low", "today", "now"]},
    "refund": {"type": "noul", "instructions": "Does the customer ask for a refund?"},
}


def _write_tokenizer(folder, special=SPECIAL, template=False):
    backend = Tokenizer(models.BPE())
    backend.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    backend.decoder = decoders.ByteLevel()
    alphabet = pre_tokenizers.ByteLevel.alphabet()
    trainer = trainers.BpeTrainer(
        vocab_size=512, special_tokens=list(special.values()), initial_alphabet=alphabet, show_progress=False
    )
    backend.train_from_iterator([PROSE], trainer)
    if template:
        backend.post_processor = processors.BertProcessing(
            (special["sep_token"], 2), (special["cls_token"], 1)
        )
    folder.mkdir(parents=True)
    backend.save(str(folder / "tokenizer.json"))
    (folder / "tokenizer_config.json").write_text(
        json.dumps({**special, "tokenizer_class": "PreTrainedTokenizerFast"})
    )
    return folder


def bert(folder, seed=0, classes=0, special=SPECIAL, **config):
    """A BERT embedding model as `transformers` stores one, or with `classes` a cross-encoder."""
    _write_tokenizer(folder, special, template=True)
    config = {
        "model_type": "bert",
        "architectures": ["BertForSequenceClassification" if classes else "BertModel"],
        "id2label": {str(index): f"LABEL_{index}" for index in range(classes or 2)},
        "vocab_size": 512,
        "hidden_size": 64,
        "intermediate_size": 96,
        "num_attention_heads": 2,
        "num_hidden_layers": 4,
        "max_position_embeddings": 512,
    } | config
    (folder / "config.json").write_text(json.dumps(config))
    d, m = config["hidden_size"], config["intermediate_size"]
    layer = {f"attention.{name}": (d, d) for name in ("self.query", "self.key", "self.value", "output.dense")}
    layer |= {"intermediate.dense": (m, d), "output.dense": (d, m)}
    layer |= {"attention.output.LayerNorm": (d,), "output.LayerNorm": (d,)}
    shapes = {"embeddings.LayerNorm": (d,), "pooler.dense": (d, d)}
    for index in range(config["num_hidden_layers"]):
        shapes |= {f"encoder.layer.{index}.{name}": shape for name, shape in layer.items()}
    rng, tensors = np.random.default_rng(seed), {}
    for name, rows, scale in (("word", 512, 1), ("position", 512, 0.2), ("token_type", 2, 0.2)):
        tensors[f"embeddings.{name}_embeddings.weight"] = scale * rng.standard_normal((rows, d))
    if classes:
        tensors = {f"bert.{name}": tensor for name, tensor in tensors.items()}
        shapes = {f"bert.{name}": shape for name, shape in shapes.items()} | {"classifier": (classes, d)}
    for name, shape in shapes.items():
        noise = rng.standard_normal(shape)
        tensors[f"{name}.weight"] = noise * 0.7 * shape[1] ** -0.5 if shape[1:] else 1 + 0.1 * noise
        tensors[f"{name}.bias"] = 0.1 * rng.standard_normal(shape[0])
    stored = {name: tensor.astype(np.float32) for name, tensor in tensors.items()}
    safetensors.numpy.save_file(stored, folder / "model.safetensors", {"format": "pt"})
    return folder


def build(folder, seed=0, encoder=None, **cfg):
    """Write a checkpoint to `folder`. `encoder` and the keywords override the two configs."""
    words = _write_tokenizer(folder.with_name(folder.name + "-tokenizer"))
    cfg = {"encoder": "tiny", "head_layers": 2, "max_len": 512, "head_max_len": 192} | cfg
    cfg.setdefault("act_costs", {"escalate": 0.5})
    encoder = {
        "model_type": "modernbert",
        "vocab_size": 512,
        "hidden_size": 64,
        "intermediate_size": 64,
        "num_attention_heads": 2,
        "num_hidden_layers": 3,
        "local_attention": 128,
        "global_rope_theta": 160000.0,
        "local_rope_theta": 10000.0,
        "max_position_embeddings": 8192,
        **dict(pad_token_id=0, bos_token_id=1, cls_token_id=1, eos_token_id=2, sep_token_id=2),  # noqa: C408
    } | (encoder or {})
    rng = np.random.default_rng(seed)
    tensors = {}
    for name, shape in Config.of(with_rope_parameters(encoder), cfg).shapes().items():
        noise = rng.standard_normal(shape)
        if len(shape) == 1:
            tensors[name] = 0.1 * noise + name.endswith("weight")
        else:
            tensors[name] = noise * shape[1] ** -0.5 * (6 if name == "scorer.3.weight" else 1.3)
    write_checkpoint(folder, {name: t.astype(np.float16) for name, t in tensors.items()}, cfg, encoder, words)
    return folder
