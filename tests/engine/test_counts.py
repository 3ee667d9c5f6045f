"""The GPU's work, against the recorded counts of laya-mlx 0.5.0."""

import json

import mlx.core as mx
import pytest

from bench import counts, graphs
from bench.workloads import WORKLOADS, needed_flops
from laya_mlx.checkpoint import Checkpoint


@pytest.fixture(scope="module", params=counts.SHAPES)
def counted(request, tmp_path_factory):
    folder = counts.hollow(request.param, tmp_path_factory.mktemp("hollow"))
    return (
        Checkpoint(folder),
        counts.ours(folder),
        json.loads(counts.RECORDED.read_text())["counts"][request.param],
    )


def test_both_sides_were_given_the_same_tokens(counted):
    _, ours, settings = counted
    for theirs in settings.values():
        for name in WORKLOADS:
            assert ours[name]["real_tokens"] == theirs[name]["real_tokens"], (
                "record the incumbent's counts again"
            )


@pytest.mark.parametrize("key", counts.COUNTS)
@pytest.mark.parametrize("setting", ["default", "compiled, 64 rows"])
@pytest.mark.parametrize("name", WORKLOADS)
def test_no_count_is_over_the_incumbents(counted, name, setting, key, request):
    if (name, key, setting) == ("ragged", "kernels", "compiled, 64 rows"):
        reason = "a ragged batch takes two attention groups here, and one padded pass at that setting"
        request.applymarker(pytest.mark.xfail(reason=reason, strict=True))
    _, ours, settings = counted
    assert ours[name][key] <= settings[setting][name][key]


def test_a_ragged_batch_takes_at_most_half_the_arithmetic(counted):
    _, ours, settings = counted
    assert all(2 * ours["ragged"]["flops"] <= theirs["ragged"]["flops"] for theirs in settings.values())


def test_the_graph_holds_the_arithmetic_that_the_sizes_imply(counted):
    """No local layer can skip a key on a short row, so the two independent counts must meet."""
    checkpoint, ours, _ = counted
    tok = checkpoint.tokenizer()
    [call] = WORKLOADS["short"].turn(tok, 1)
    assert ours["short"]["flops"] == pytest.approx(
        needed_flops(checkpoint.config, call.shapes(tok)), rel=1e-3
    )


def test_a_known_graph_is_counted_exactly():
    x, weight = mx.zeros((5, 8)), mx.zeros((8, 8))
    mx.eval(x, weight)

    def predict():
        for _ in range(2):
            q = (x @ weight).reshape(1, 2, 5, 4)
            mx.eval(mx.fast.scaled_dot_product_attention(q, q, q, scale=1.0))
        return [{"usage": {"input_tokens": 7}}]

    assert graphs.count(predict) == {
        "evaluations": 2,
        "operations": 6,
        "kernels": 4,
        "flops": 2 * (2 * 5 * 8 * 8 + 2 * 2 * 2 * 5 * 5 * 4),
        "tokens": 10,
        "attended_tokens": 10,
        "real_tokens": 7,
    }
