"""Older layouts are read as today's, and a checkpoint has a digest."""

import json
import shutil
from pathlib import Path

import pytest
import safetensors.numpy

from laya_mlx.checkpoint import Checkpoint
from tests.support import tiny


def test_a_student_of_release_1_is_known_to_have_learned_from_prose():
    student = Checkpoint(Path(tiny.STUDENT_V1))
    assert "prose" not in json.loads((student.folder / "rl_agent_config.json").read_text())
    assert student.cfg["prose"] is True


@pytest.mark.parametrize("name", ["scorer.3.bias", "encoder.layers.1.mlp.Wo.weight"])
def test_the_digest_follows_a_copy_and_changes_with_any_tensor(checkpoint, tmp_path, name):
    copy = shutil.copytree(checkpoint, tmp_path / "copy", copy_function=shutil.copyfile)
    assert Checkpoint(copy).digest == Checkpoint(checkpoint).digest
    tensors = safetensors.numpy.load_file(copy / "model.safetensors")
    safetensors.numpy.save_file(tensors | {name: tensors[name] * 1.01}, copy / "model.safetensors")
    assert Checkpoint(copy).digest != Checkpoint(checkpoint).digest
