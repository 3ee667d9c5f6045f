"""Run `laya-mlx` with the CPU posing as a GPU, and note what it asks of MLX.

python -m tests.support.posing NOTES.jsonl ARGUMENTS...
"""

import json
import sys

import mlx.core as mx

NOTED = ["set_cache_limit", "set_default_device", "stream", "async_eval", "quantized_matmul"]


def described(value):
    if isinstance(value, mx.array):
        return {"shape": value.shape, "dtype": str(value.dtype).rpartition(".")[2]}
    return value if isinstance(value, int | float | str | None) else type(value).__name__


def pose(notes):
    mx.gpu = mx.cpu
    mx.set_default_device(mx.cpu)  # on a machine that has a GPU
    mx.cuda.is_available = lambda: False
    gradients, value_and_grad = [], mx.value_and_grad

    def watch(module, name):
        real = getattr(module, name)

        def noted(*given, **named):
            call = {"call": name, "given": list(map(described, given)), "gradient": bool(gradients)}
            print(
                json.dumps(call | {key: described(one) for key, one in named.items()}), file=notes, flush=True
            )
            return real(*given, **named)

        setattr(module, name, noted)

    def differentiated(function, *which):
        def run(*given):
            gradients.append(function)
            try:
                return value_and_grad(function, *which)(*given)
            finally:
                gradients.pop()

        return run

    for name in NOTED:
        watch(mx, name)
    for name in [name for name in dir(mx.fast) if not name.startswith("_")]:
        watch(mx.fast, name)
    mx.value_and_grad = differentiated


if __name__ == "__main__":
    with open(sys.argv[1], "w") as notes:  # noqa: PTH123
        pose(notes)
        from laya_mlx.cli import main

        main(sys.argv[2:])
