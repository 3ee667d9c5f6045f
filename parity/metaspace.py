"""A tokenizer of mmBERT's kind and size (Metaspace, byte fallback), made from ModernBERT's vocabulary."""

import json
from itertools import islice, product

import numpy as np
from tokenizers import AddedToken, Tokenizer, decoders, models, normalizers, pre_tokenizers, processors

# In id order, each with the donor's token whose embedding it takes.
_SPECIAL = {"<pad>": "[PAD]", "<eos>": "[SEP]", "<bos>": "[CLS]", "<unk>": "[UNK]", "<mask>": "[MASK]"}
# Greek, Cyrillic, Arabic, Devanagari, kana and some Han. Other scripts and emoji fall back to bytes.
_SCRIPTS = [
    (0x3B1, 0x3CA),
    (0x430, 0x450),
    (0x627, 0x64B),
    (0x905, 0x94E),
    (0x3041, 0x30F7),
    (0x4E00, 0x5000),
]


def metaspace_tokenizer(
    donor: Tokenizer, size: int, rng: np.random.Generator
) -> tuple[Tokenizer, np.ndarray]:
    """The tokenizer, and for each of its ids a row of the donor's embedding table."""
    model, decoder = json.loads(donor.to_str())["model"], decoders.ByteLevel()
    spelt = {token: decoder.decode([token]).replace(" ", "▁") for token in model["vocab"]}
    spelt = {token: text for token, text in spelt.items() if "\ufffd" not in text}  # whole characters only
    rows = {text: model["vocab"][token] for token, text in spelt.items()}
    merges = [(spelt[a], spelt[b]) for a, b in model["merges"] if a in spelt and b in spelt]

    letters = [chr(code) for start, end in _SCRIPTS for code in range(start, end)]
    pieces = list(dict.fromkeys([*(f"<0x{byte:02X}>" for byte in range(256)), *rows, *letters]))
    unseen = ((a, b) for a, b in product(letters, letters) if a + b not in rows)
    filler = list(islice(unseen, size - len(_SPECIAL) - len(pieces)))
    pieces += map("".join, filler)
    # Shuffled, so that English text reads rows from all over the table.
    tokens = [*_SPECIAL, *(pieces[index] for index in rng.permutation(len(pieces)))]

    vocab = {token: index for index, token in enumerate(tokens)}
    bpe = models.BPE(vocab, merges + filler, unk_token="<unk>", fuse_unk=True, byte_fallback=True)
    tokenizer = Tokenizer(bpe)
    tokenizer.normalizer = normalizers.Replace(" ", "▁")
    tokenizer.pre_tokenizer = pre_tokenizers.Metaspace(prepend_scheme="always")
    tokenizer.post_processor = processors.TemplateProcessing(
        "<bos> $A <eos>", special_tokens=[(token, vocab[token]) for token in ("<bos>", "<eos>")]
    )
    tokenizer.decoder = decoders.Sequence(
        [decoders.Replace("▁", " "), decoders.ByteFallback(), decoders.Fuse()]
    )
    tokenizer.add_special_tokens([AddedToken(token, normalized=False) for token in _SPECIAL])

    rows |= {token: donor.token_to_id(theirs) for token, theirs in _SPECIAL.items()}
    others = rng.integers(len(model["vocab"]), size=size)
    return tokenizer, np.array([rows.get(token, other) for token, other in zip(tokens, others, strict=True)])
