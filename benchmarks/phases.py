"""Real models at each phase of IREE's lowering, on the engine: their error and their time beside the source's.

    python benchmarks/phases.py

Weights are seeded. Each time is the best of three runs. The exit status is 1 if a phase does not agree with its source.
"""

import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import torch
import transformers

import irrun
from irrun._compilers.registry import resolve
from irrun._compilers.session import Session
from irrun._graph.program import arguments_of

FLAGS = ["--iree-hal-target-backends=llvm-cpu", "--iree-llvmcpu-target-cpu=generic", "--compile-to=flow"]
RNG = np.random.default_rng(0)


def weight(*shape: int) -> np.ndarray:
    return (RNG.normal(size=shape) * (2 / np.prod(shape[:-1])) ** 0.5).astype("float32")


def resnet_in_jax(x: Any, weights: list[Any]) -> Any:
    def conv(x: Any, stride: int) -> Any:
        y = jax.lax.conv_general_dilated(
            x, next(left), (stride,) * 2, "SAME", dimension_numbers=("NHWC", "HWIO", "NHWC")
        )
        return y * 0.9 + 0.01

    left = iter(weights)
    x = jax.lax.reduce_window(jax.nn.relu(conv(x, 2)), -jnp.inf, jax.lax.max, (1, 3, 3, 1), (1, 2, 2, 1), "SAME")
    for stride in (1, 1, 2, 1, 2, 1, 2, 1):
        y = conv(jax.nn.relu(conv(x, stride)), 1)
        x = jax.nn.relu(y + (conv(x, 2) if stride == 2 else x))
    return x.mean((1, 2)) @ next(left)


def resnet_weights() -> list[np.ndarray]:
    found, before = [weight(7, 7, 3, 64)], 64
    for width in (64, 64, 128, 128, 256, 256, 512, 512):
        found += [weight(3, 3, before, width), weight(3, 3, width, width)]
        found, before = found + [weight(1, 1, before, width)] * (width != before), width
    return [*found, weight(512, 1000)]


def block_in_jax(x: Any, qkv: Any, out: Any, up: Any, down: Any) -> Any:
    query, key, value = jnp.split((jax.nn.standardize(x) @ qkv).reshape(1, 128, 12, -1), 3, -1)
    x = x + jax.nn.dot_product_attention(query, key, value, is_causal=True).reshape(x.shape) @ out
    return x + jax.nn.gelu(jax.nn.standardize(x) @ up) @ down


def sources() -> Iterator[tuple[str, str, tuple[Any, ...]]]:
    image, tokens = (RNG.normal(size=shape).astype("float32") for shape in ((1, 224, 224, 3), (1, 128, 768)))
    block = (tokens, weight(768, 2304), weight(768, 768), weight(768, 3072), weight(3072, 768))
    for name, function, args in (
        ("ResNet-18", resnet_in_jax, (image, resnet_weights())),
        ("Transformer block", block_in_jax, block),
    ):
        yield f"{name}, StableHLO", jax.jit(function).lower(*args).as_text(), tuple(jax.tree.leaves(args))
    torch.manual_seed(0)
    config = transformers.ResNetConfig(layer_type="basic", depths=[2] * 4, hidden_sizes=[64, 128, 256, 512])
    layer = torch.nn.TransformerEncoderLayer(768, 12, 3072, activation="gelu", batch_first=True)
    resnet = transformers.ResNetForImageClassification(config)
    for name, model, x in (
        ("ResNet-18", resnet, image.transpose(0, 3, 1, 2).copy()),
        ("Transformer block", layer, tokens),
    ):
        program = irrun.load(model.eval(), (torch.from_numpy(x),))
        with Session(resolve("iree", program), program) as session:
            yield f"{name}, torch-mlir", (session.lowered(program) or b"").decode(), arguments_of(program)


def timed(source: Any, args: tuple[Any, ...]) -> tuple[np.ndarray, float]:
    program, times = irrun.load(source, args), []
    for _ in range(3):
        start = time.perf_counter()
        result = irrun.run(program).outputs[0]
        times.append(time.perf_counter() - start)
    return result, min(times)


def main() -> int:
    agrees = True
    for name, text, args in sources():
        expected, own = timed(text, args)
        with tempfile.TemporaryDirectory() as folder:
            argv = ["iree-compile", "-", *FLAGS, f"--dump-compilation-phases-to={folder}"]
            subprocess.run(argv, input=text.encode(), stdout=subprocess.DEVNULL, check=True)
            phases = {path.name.split(".")[-2]: timed(path, args) for path in sorted(Path(folder).iterdir())}
        error = max(np.abs(result - expected).max() for result, _ in phases.values()) / np.abs(expected).max()
        ratios = ", ".join(f"{phase} {seconds / own:.1f}" for phase, (_, seconds) in phases.items())
        print(f"{name}: {own * 1000:.0f} ms; largest relative error {error:.1e}; times as long: {ratios}", flush=True)
        agrees &= bool(error < 1e-4)
    return 0 if agrees else 1


if __name__ == "__main__":
    sys.exit(main())
