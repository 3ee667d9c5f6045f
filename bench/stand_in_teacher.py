"""The messages, questions and teacher of the agreement races, made in minutes where the real one takes hours.

The answers are those of e5-small, tuned on NLU++, which is not the student's encoder. They fill the races'
cache. The time that each is charged is that of the NLU++ recipe's shape, 13 layers of ModernBERT-base, which
needs no training to be timed.
"""

import random
from pathlib import Path

import click
import numpy as np
import torch
import transformers

from demos.recipes.data import nlupp, nouls, write
from demos.recipes.student import INTENTS
from laya_mlx.checkpoint.write import write_checkpoint
from laya_mlx.data.table import Table
from laya_mlx.pipeline.answers import answer
from laya_mlx.questions import parse_questions
from laya_mlx.training.base_model import open_base_model

from .remembering import Remembering

ANSWERER = "intfloat/e5-small-v2"
MESSAGES, LAYERS = 30_000, 13
_EPOCHS, _BATCH = 2, 16


def messages(data: Path) -> list[str]:
    files = ["banking77/train.csv", "banking77/test-half.csv", "clinc150/train.csv", "clinc150/test.csv"]
    tables = [Table(data / name) for name in [*files, "nlupp/train.jsonl"]]
    texts = [table.state(record) for table in tables for record in table]
    return random.Random(0).sample(texts, MESSAGES)


class Answerer(torch.nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.tokenizer = transformers.AutoTokenizer.from_pretrained(ANSWERER)
        self.encoder = transformers.AutoModel.from_pretrained(ANSWERER, add_pooling_layer=False)
        self.encoder.embeddings.requires_grad_(False)
        self.head = torch.nn.Linear(self.encoder.config.hidden_size, len(INTENTS))
        torch.nn.init.constant_(self.head.bias, -2.5)  # most answers are no

    def forward(self, texts: list[str]) -> torch.Tensor:
        inputs = self.tokenizer(texts, padding=True, return_tensors="pt")
        mask = inputs.attention_mask[..., None]
        return self.head((self.encoder(**inputs).last_hidden_state * mask).sum(1) / mask.sum(1))

    def batches(self, texts: list[str], size: int) -> list[np.ndarray]:
        order = np.argsort(list(map(len, self.tokenizer(texts).input_ids)), kind="stable")
        return np.array_split(order, len(texts) // size)

    def tune(self, rows: list[dict]) -> None:
        texts = [row["text"] for row in rows]
        labels = torch.tensor([[float(row.get(intent, False)) for intent in INTENTS] for row in rows])
        steps = self.batches(texts, _BATCH) * _EPOCHS
        random.Random(0).shuffle(steps)
        rates = {self.encoder: 1e-4, self.head: 5e-3}
        optimizer = torch.optim.AdamW(
            [{"params": part.parameters(), "lr": rate} for part, rate in rates.items()], fused=True
        )
        schedule = transformers.get_linear_schedule_with_warmup(optimizer, len(steps) // 10, len(steps))
        for batch in steps:
            logits = self([texts[at] for at in batch])
            torch.nn.functional.binary_cross_entropy_with_logits(logits, labels[batch]).backward()
            optimizer.step()
            schedule.step()
            optimizer.zero_grad()

    @torch.inference_mode()
    def probabilities(self, texts: list[str]) -> np.ndarray:
        """[texts, INTENTS]"""
        found = np.zeros((len(texts), len(INTENTS)))
        for batch in self.batches(texts, 64):
            found[batch] = self([texts[at] for at in batch]).sigmoid().numpy()
        return found


def write_teacher(work: Path, texts: list[str], probabilities: np.ndarray) -> None:
    """The checkpoint that is timed, and the cache that answers for it."""
    base = open_base_model("answerdotai/ModernBERT-base").shortened(LAYERS)
    tensors = {name: np.array(weight).astype(np.float16) for name, weight in base.weights.items()}
    write_checkpoint(work / "teacher", tensors, base.cfg, base.encoder_cfg, base.tokenizer_folder)
    teacher, questions = Remembering(work / "teacher", str(work / "answers.db")), nouls(INTENTS)
    for question, yeses in zip(parse_questions(questions), probabilities.T.tolist(), strict=True):
        answers = [answer(question, [1 - yes, yes], 1.0) for yes in yeses]
        teacher.remember(texts, questions[question.id], answers)


@click.command()
@click.argument("data", type=click.Path(exists=True, path_type=Path))
@click.argument("work", type=click.Path(exists=True, path_type=Path))
def main(data: Path, work: Path) -> None:
    """DATA holds banking77/, clinc150/ and nlupp/. WORK gets the inputs of `python -m bench.bulk`."""
    texts = messages(data)
    write(work / "messages.jsonl", [{"text": text} for text in texts])
    write(work / "questions.json", nouls(INTENTS))
    torch.manual_seed(0)
    answerer = Answerer()
    answerer.tune(nlupp(data, "train"))
    write_teacher(work, texts, answerer.probabilities(texts))


if __name__ == "__main__":
    main()
