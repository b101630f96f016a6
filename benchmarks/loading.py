"""CPU time and peak memory of `irrun.load` on files of 1 and 10 MB, beside the real parser."""

import argparse
import re
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from itertools import product
from pathlib import Path

import numpy as np

# What a process imports, and what it then does with `path`.
IRRUN = ("import irrun, irrun._engine.load", "result = irrun.load(path)")
PEERS = {
    "mlir": (
        "from jax.interpreters import mlir; from jaxlib.mlir import ir; context = mlir.make_ir_context()",
        "result = ir.Module.parse(open(path).read(), context)",
    ),
    "hlo": ("from jaxlib import xla_client", "result = xla_client.hlo.hlo_module_from_text(open(path).read())"),
}
MEASURE = """
import os, resource, sys, time
{}
path = sys.argv[1]
peak = lambda: resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / (1024 ** (1 + (sys.platform == "darwin")))
before, start = peak(), time.process_time()
{}
print(f"{{time.process_time() - start:.2f}} s, {{peak() - before:,.0f}} MB", flush=True)
os._exit(0)
"""


def mlir(size: int, weights: bool) -> Iterator[str]:
    type = "tensor<128x256xf32>"
    values = np.random.default_rng(0).random(128 * 256, np.float32).tobytes().hex()
    line = f'stablehlo.constant dense<"0x{values}"> : {type}' if weights else ""
    count = size // (len(line) or 68)
    yield f"func.func @main(%x: {type}) -> {type} {{\n  %0 = stablehlo.abs %x : {type}\n"
    for index in range(count):
        yield f"  %{index + 1} = {line or f'stablehlo.multiply %{index}, %x : {type}'}\n"
    yield f"  return %{count} : {type}\n}}\n"


def hlo(size: int, weights: bool) -> Iterator[str]:
    type = "f32[32768]{0}"
    values = ", ".join(map(str, np.random.default_rng(0).random(32768, np.float32)))
    line = f"constant({{{values}}})" if weights else ""
    count = size // (len(line) or 62)
    yield f"HloModule m\n\nENTRY main {{\n  x = {type} parameter(0)\n  multiply.0 = {type} abs(x)\n"
    for index in range(count):
        yield f"  multiply.{index + 1} = {type} {line or f'multiply(multiply.{index}, x)'}\n"
    yield f"  ROOT result = {type} abs(multiply.{count})\n}}\n"


def transformer(layers: int, form: str) -> str:
    """What JAX makes of the gradient of a transformer whose layers come in eight widths."""
    import jax
    import jax.numpy as jnp

    def norm(x):
        return (x - x.mean(-1, keepdims=True)) * jax.lax.rsqrt(x.var(-1, keepdims=True) + 1e-5)

    def loss(weights, x):
        for index, (query, key, value, out, up, down) in enumerate(weights):
            with jax.named_scope(f"layer{index}"):
                q, k, v = ((norm(x) @ each).reshape(2, 16, 4, -1) for each in (query, key, value))
                scores = jnp.where(jnp.tri(16, dtype=bool), jnp.einsum("bqhd,bkhd->bhqk", q, k), -1e9)
                x += jnp.einsum("bhqk,bkhd->bqhd", jax.nn.softmax(scores), v).reshape(2, 16, -1) @ out
                x += jax.nn.gelu(norm(x) @ up) @ down
        return (x**2).mean()

    def array(*shape):
        return jax.ShapeDtypeStruct(shape, jnp.float32)

    widths = [32 * (1 + index % 8) for index in range(layers)]
    weights = [[*[array(64, n)] * 3, array(n, 64), array(64, 4 * n), array(4 * n, 64)] for n in widths]
    lowered = jax.jit(jax.grad(loss)).lower(weights, array(2, 16, 64))
    return lowered.as_text("hlo" if form == "hlo" else "stablehlo", debug_info=True)


def model(form: str, size: int) -> Iterator[str]:
    yield transformer(max(1, 16 * size // len(transformer(16, form))), form)


def functions(form: str, size: int) -> Iterator[str]:
    """Copies of a small model's functions under other names, which the one that is loaded does not call."""
    text = transformer(1, form)
    start = re.search(r"(?m)^(?=\S+ \{$)" if form == "hlo" else r"(?m)^  func\.func", text).start()
    end = text.index("\nENTRY" if form == "hlo" else "\n} loc", start) + 1
    names = re.compile(r"(?<![\w.])[A-Za-z_][\w-]*\.\d+\b" if form == "hlo" else r"@\w+")
    yield text[:start]
    for index in range(size // (end - start + 4 * len(names.findall(text, start, end)))):
        yield names.sub(rf"\g<0>.{index}", text[start:end]).replace("func.func public", "func.func private")
    yield text[start:]


FILES: dict[str, dict[str, Callable[[int], Iterator[str]]]] = {
    name: {
        "constants": partial(lines, weights=True),
        "ops": partial(lines, weights=False),
        "model": partial(model, lines.__name__),
        "functions": partial(functions, lines.__name__),
    }
    for name, lines in (("StableHLO", mlir), ("HLO", hlo))
}


def write(path: Path, name: str, contents: str, size: int) -> None:
    with path.open("w") as file:
        file.writelines(FILES[name][contents](size))


def measure(code: tuple[str, str], path: Path) -> str:
    done = subprocess.run([sys.executable, "-c", MEASURE.format(*code), path], capture_output=True, text=True)
    return done.stdout.strip() or f"failed with status {done.returncode}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--megabytes", type=int, nargs="+", default=[1, 10])
    parser.add_argument("--formats", nargs="+", choices=["StableHLO", "HLO"], default=["StableHLO", "HLO"])
    parser.add_argument("--contents", nargs="+", choices=list(FILES["HLO"]), default=list(FILES["HLO"]))
    options = parser.parse_args()
    print("| File | Size | irrun | jaxlib |\n| --- | ---: | ---: | ---: |")
    with tempfile.TemporaryDirectory() as folder:
        for name, contents, megabytes in product(options.formats, options.contents, options.megabytes):
            suffix = "hlo" if name == "HLO" else "mlir"
            path = Path(folder, f"model.{suffix}")
            # A child's peak memory starts at its parent's, so the file is made in a process of its own.
            with ProcessPoolExecutor(1) as pool:
                pool.submit(write, path, name, contents, megabytes * 10**6).result()
            cells = [f"{name}, {contents}", f"{path.stat().st_size / 1e6:.0f} MB"]
            cells += [measure(IRRUN, path), measure(PEERS[suffix], path)]
            print(f"| {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main()
