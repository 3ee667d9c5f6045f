import json
import os
from importlib import import_module
from pathlib import Path

import pytest
from click.testing import CliRunner
from hypothesis import settings

import laya_mlx
from laya_mlx.cli import main
from laya_mlx.engine import device
from tests.support import tiny

os.environ["MLX_ENABLE_TF32"] = "0"  # some GPUs otherwise round float32 products to ten bits
# Or the tiny models here would never meet a GPU.
SMALLEST_FOR_GPU, device.SMALLEST_FOR_GPU = device.SMALLEST_FOR_GPU, 0
settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=40, database=None)
settings.load_profile("seeded")


@pytest.fixture(scope="session")
def checkpoint(tmp_path_factory):
    return tiny.build(tmp_path_factory.mktemp("models") / "tiny")


@pytest.fixture(scope="session")
def agent(checkpoint):
    return laya_mlx.load(checkpoint, dtype="float32")


@pytest.fixture
def questions():
    return json.loads(json.dumps(tiny.QUESTIONS))


@pytest.fixture
def questions_file(tmp_path, questions):
    path = tmp_path / "questions.json"
    path.write_text(json.dumps(questions))
    return path


@pytest.fixture
def cli():
    """Run `laya-mlx` in this process."""
    return lambda *args, input=None: CliRunner().invoke(
        main, list(map(str, args)), input, catch_exceptions=False
    )


@pytest.fixture(scope="session")
def shared():
    """Reference data that sits beside some checkouts."""
    folder = Path(__file__).parents[2] / "shared"
    if not folder.is_dir():
        pytest.skip("the reference data is not beside this checkout")
    return folder


@pytest.fixture
def published(checkpoint, tmp_path, monkeypatch):
    """An empty folder to work in, and the tiny checkpoint in place of every download."""
    bundle = tmp_path / "bundle"
    bundle.mkdir()
    for part in checkpoint.iterdir():
        (bundle / part.name).symlink_to(part)
    for name in ("multilingual", "typed-decisions"):
        (bundle / name).symlink_to(checkpoint)
    monkeypatch.setattr(import_module("laya_mlx.checkpoint.locate"), "_fetch", lambda *_: bundle)
    (tmp_path / "work").mkdir()
    monkeypatch.chdir(tmp_path / "work")
