"""The work that a prediction gives a GPU, counted on any machine, for us and for laya-mlx 0.5.0."""

import json
import math
import random
import re
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import click
from tokenizers import Tokenizer, models, pre_tokenizers

from laya_mlx.checkpoint import Checkpoint
from laya_mlx.checkpoint.locate import AGENT_CONFIG, ENCODER_CONFIG, TOKENIZER, TOKENIZER_CONFIG, WEIGHTS
from laya_mlx.files import read_json, write_json
from laya_mlx.questions import parse_questions
from parity.report import plain_errors, table
from parity.stand_ins import STAND_INS

from .peers import OURS, Contender, Process
from .workloads import WORKLOADS, prose, questions

RECORDED = Path(__file__).with_name("incumbent_counts.json")
SHAPES = ("english", "multilingual")  # typed-decisions has the first one's
COUNTS = ("padding", "attention_padding", "flops", "operations", "kernels", "evaluations", "weight_bytes")
_FLOAT16 = {"device": "cpu", "dtype": "float16"}
_SETTINGS: dict[str, dict[str, Any]] = {
    "default": {},
    "compiled, 64 rows": {"compile": True, "compile_warmup": False, "batch_size": 64},
}
Counts = dict[str, dict[str, int]]  # by workload


def hollow(shape: str, folder: Path) -> Path:
    """A full-size checkpoint that needs no download: a sparse file of zeros, and a token for each word."""
    spec = STAND_INS[shape]
    write_json(folder / AGENT_CONFIG, spec.agent)
    write_json(folder / ENCODER_CONFIG, spec.encoder)
    write_json(folder / TOKENIZER_CONFIG, spec.tokenizer)

    asked = [text for one in parse_questions(questions(50)) for text in (one.prompt, *one.options)]
    words = re.findall(r"\w+|[^\w\s]+", " ".join([prose(2000, random.Random(0)), *asked]))
    special = [value for key, value in spec.tokenizer.items() if key.endswith("_token")]
    vocab = {word: index for index, word in enumerate(dict.fromkeys(special + words))}
    tokenizer = Tokenizer(models.WordLevel(vocab, spec.tokenizer["unk_token"]))
    tokenizer.pre_tokenizer = pre_tokenizers.Whitespace()
    tokenizer.save(str(folder / TOKENIZER))

    header, end = {}, 0
    for name, sizes in (spec.shapes() | {"temperature": (3,)}).items():
        header[name] = {
            "dtype": "F16",
            "shape": sizes,
            "data_offsets": [end, end := end + 2 * math.prod(sizes)],
        }
    text = json.dumps(header).encode()
    text += b" " * (-len(text) % 8)
    with (folder / WEIGHTS).open("wb") as file:
        file.write(len(text).to_bytes(8, "little") + text)
        file.truncate(file.tell() + end)
    return folder


def count(who: Contender, folder: Path, strategy: dict[str, Any] | None = None) -> tuple[str, Counts]:
    """The contender's version, and its counts for one turn of each workload."""
    checkpoint = Checkpoint(folder)
    tok, layers = checkpoint.tokenizer(), len(checkpoint.config.local) + checkpoint.config.head_layers
    found = {}
    with Process(who) as process:
        version, weights = process.load(folder)["version"], process.ask("memory")["mlx_active"]
        for name, workload in WORKLOADS.items():
            raw = process.ask("count", calls=workload.turn(tok, 1), keywords={}, strategy=strategy)
            raw["padding"] = raw["tokens"] - raw["real_tokens"]
            raw["attention_padding"] = raw["attended_tokens"] // layers - raw["real_tokens"]
            raw["weight_bytes"] = weights
            found[name] = {key: raw[key] for key in ("real_tokens", *COUNTS)}
    return version, found


def ours(folder: Path) -> Counts:
    """Without the overlap, which hands over the same graph in pieces and waits for none of them."""
    who = Contender(OURS, "laya-mlx", "float16", _FLOAT16 | {"exact_dtype": True})
    return count(who, folder, {"overlap": False})[1]


def losses(mine: Counts, theirs: Counts) -> Iterator[str]:
    for name, counts in mine.items():
        for key in COUNTS:
            if counts[key] > theirs[name][key]:
                yield f"{name}, {key}: {counts[key]:,} against {theirs[name][key]:,}"


def _record(python: str, folders: dict[str, Path]) -> None:
    found: dict[str, dict[str, Counts]] = {shape: {} for shape in folders}
    for shape, folder in folders.items():
        for setting, keywords in _SETTINGS.items():
            who = Contender("incumbent", "laya-mlx", "float16", _FLOAT16 | keywords, python)
            version, found[shape][setting] = count(who, folder)
    source = "python -m bench.counts --incumbent PYTHON"
    write_json(RECORDED, {"runtime": f"laya-mlx {version}", "written_by": source, "counts": found})


def _table(mine: Counts, settings: dict[str, Counts]) -> str:
    scales = {"flops": 10**9, "weight_bytes": 2**20}
    rows = [
        [name, who, *(f"{value / scales.get(key, 1):,.0f}" for key, value in counts[name].items())]
        for name in mine
        for who, counts in {OURS: mine, **{f"incumbent, {s}": c for s, c in settings.items()}}.items()
    ]
    header = ["tokens", "padding", "in attention", "GFLOP", "operations", "not views", "evals", "weights MiB"]
    return table(["workload", "runtime", *header], rows)


@click.command()
@click.option(
    "--incumbent",
    type=click.Path(exists=True, dir_okay=False, executable=True),
    help="Record its counts afresh, with the Python of its environment.",
)
def main(incumbent: str | None) -> None:
    """Count padding, arithmetic, graph operations, evaluations and weights under the GPU's policy."""
    with plain_errors(), tempfile.TemporaryDirectory() as scratch:
        folders = {shape: hollow(shape, Path(scratch, shape)) for shape in SHAPES}
        if incumbent:
            _record(incumbent, folders)
        recorded = read_json(RECORDED)
        for shape, folder in folders.items():
            mine, settings = ours(folder), recorded["counts"][shape]
            click.echo(
                f"## {shape} shape, float16, against {recorded['runtime']}\n\n{_table(mine, settings)}\n"
            )
            for setting, theirs in settings.items():
                click.echo(f"Over its counts ({setting}): {'; '.join(losses(mine, theirs)) or 'none'}\n")


if __name__ == "__main__":
    main()
