"""Read a labelled file, and interrupt a job."""

import csv
import json
from itertools import chain

from laya_mlx.labelling.task import take
from tests.support import tiny

REFUND = {"refund": tiny.QUESTIONS["refund"]}


def read(path, **dialect):
    with path.open(newline="", encoding="utf-8-sig") as file:
        return list(map(json.loads, file) if path.suffix == ".jsonl" else csv.DictReader(file, **dialect))


def in_fours(agent, task, batches):
    records = chain.from_iterable(batches)
    while batch := take(records, 4):
        yield task(agent, batch)


def stop_after_four(agent, task, batches):
    yield next(in_fours(agent, task, batches))
    raise KeyboardInterrupt
