"""Time and peak memory of `irrun.load` on files of 10 and 100 MB, beside the real parser."""

import argparse
import subprocess
import sys
import tempfile
from collections.abc import Iterator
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
print(f"{{time.process_time() - start:.1f}} s, {{peak() - before:,.0f}} MB", flush=True)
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


def measure(code: tuple[str, str], path: Path) -> str:
    done = subprocess.run([sys.executable, "-c", MEASURE.format(*code), path], capture_output=True, text=True)
    return done.stdout.strip() or f"failed with status {done.returncode}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--megabytes", type=int, nargs="+", default=[10, 100])
    parser.add_argument("--formats", nargs="+", choices=["StableHLO", "HLO"], default=["StableHLO", "HLO"])
    options = parser.parse_args()
    print("| File | Size | irrun | jaxlib |\n| --- | --- | --- | --- |")
    with tempfile.TemporaryDirectory() as folder:
        for name in options.formats:
            write = hlo if name == "HLO" else mlir
            for weights in (True, False):
                for megabytes in options.megabytes:
                    path = Path(folder, f"model.{write.__name__}")
                    with path.open("w") as file:
                        file.writelines(write(megabytes * 10**6, weights))
                    cells = [f"{name}, all {'constants' if weights else 'ops'}", f"{path.stat().st_size / 1e6:.0f} MB"]
                    cells += [measure(IRRUN, path), measure(PEERS[write.__name__], path)]
                    print(f"| {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main()
