"""A resumable run, and the cache of a teacher's answers."""

from concurrent.futures import ThreadPoolExecutor

import mlx.core as mx
import numpy as np
import pytest

from laya_mlx import InputError
from laya_mlx.data.labelled import Example
from laya_mlx.training.run import INPUTS, Run, digest
from laya_mlx.training.teacher import fill_blanks
from tests.support.agreement import QUESTIONS, TEXTS, Rule, subject


def resumed(tmp_path, *parts):
    run = Run(tmp_path / "model")
    run.resume({INPUTS: digest(*parts)})
    return run


def test_a_run_is_locked_private_and_resumed_only_by_itself(tmp_path):
    with resumed(tmp_path, 1) as run:
        with ThreadPoolExecutor() as other, pytest.raises(InputError, match="another process"):
            other.submit(Run(run.output).__enter__).result()
        assert not run.partial.exists() and run.load("progress") == {}
        run.save("progress", {"step": mx.array([3])})
    assert not any(path.stat().st_mode & 0o077 for path in [run.partial, *run.partial.iterdir()])
    with pytest.raises(InputError, match="different data, questions or settings; .*delete that folder"):
        resumed(tmp_path, 2)
    assert resumed(tmp_path, 1).load("progress")["step"].tolist() == [3]
    run.remove()
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("name", ["run.json", "progress.safetensors", "answers.db"])
def test_a_damaged_file_is_named_with_the_way_out(checkpoint, tmp_path, name):
    resumed(tmp_path).save("progress", {"step": mx.array([3])})
    (tmp_path / "model.partial" / name).write_bytes(b"damaged" * 100)
    with pytest.raises(InputError, match=f"{name} is .*damaged; .*delete that folder"):
        resumed(tmp_path).load("progress")
        fill_blanks(Rule(checkpoint), [Example("a text", {})], QUESTIONS, resumed(tmp_path))


def test_a_teacher_fills_only_blanks_and_is_asked_nothing_twice(checkpoint, tmp_path):
    texts, given = TEXTS[::10], {"topic": np.array([0, 0, 1.0])}
    examples = [Example(text, given if at % 2 else {}) for at, text in enumerate(texts)]
    teacher = Rule(checkpoint)
    fill_blanks(teacher, examples[:100], QUESTIONS, resumed(tmp_path))
    filled = fill_blanks(teacher, examples, QUESTIONS, resumed(tmp_path))
    assert set(teacher.calls.values()) == {1} and len(teacher.calls) == 2.5 * len(texts)
    for at, (text, one) in enumerate(zip(texts, filled, strict=True)):
        found = [one.targets[key].argmax() for key in QUESTIONS]
        assert found == [2 if at % 2 else subject(text), subject(text) == 0, subject(text)]
    with pytest.raises(InputError, match="cannot answer example 2: it is refused"):
        fill_blanks(teacher, [examples[0], Example("refuse", {})], QUESTIONS, resumed(tmp_path))
