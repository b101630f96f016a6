"""Small programs of the dialects below StableHLO, and IREE's tools, which are their oracle."""

import re
import subprocess

import numpy as np
import pytest

import irrun

CPU = ["--iree-hal-target-backends=llvm-cpu", "--iree-llvmcpu-target-cpu=generic"]


def function(body, **types):
    """`main` on the named arguments. It returns `%r`, whose type the last comment has. `T(2xf32)` is a tensor."""
    body, result = re.sub(r"\bT\(([^()]*)\)", r"tensor<\1>", body), f"tensor<{body.rpartition('// ')[2]}>"
    arguments = ", ".join(f"%{name}: tensor<{kind}>" for name, kind in types.items())
    return f"func.func @main({arguments}) -> {result} {{\n{body}\nreturn %r : {result}\n}}\n"


def inputs_for(text, seed=0):
    """Floats are small multiples of a quarter, so that sums are exact and ties are many. Integers are of both signs."""
    rng, found = np.random.default_rng(seed), []
    for value in irrun.load(text).entry.inputs:
        numbers = rng.integers(-8, 9, [size if isinstance(size, int) else 5 for size in value.type.shape])
        found.append(np.asarray(numbers / 4 if "float" in value.type.dtype else numbers).astype(value.type.dtype))
    return tuple(found)


def tool(name, text, *flags):
    binaries = pytest.importorskip("iree.compiler.tools.binaries")
    return subprocess.run(
        [binaries.find_tool(name), "-", *flags], input=text, capture_output=True, text=True, check=True
    )


def at_phase(text, phase):
    return tool("iree-compile", text, *CPU, f"--compile-to={phase}").stdout


def log_of(text, *flags):
    dumping = ["--compile-to=flow", "--mlir-print-ir-after-all", "--mlir-disable-threading"]
    return tool("iree-compile", text, *CPU, *dumping, *flags).stderr


BLOCK = """\
func.func @main(%x: tensor<4x8xf32>, %v: tensor<8x3xf32>) -> tensor<4xf32> {
  %w = stablehlo.iota dim = 0 : tensor<8x8xf32>
  %eighth = stablehlo.constant dense<0.125> : tensor<8x8xf32>
  %scaled = stablehlo.multiply %w, %eighth : tensor<8x8xf32>
  %h = stablehlo.dot %x, %scaled : (tensor<4x8xf32>, tensor<8x8xf32>) -> tensor<4x8xf32>
  %t = stablehlo.tanh %h : tensor<4x8xf32>
  %y = stablehlo.dot %t, %v : (tensor<4x8xf32>, tensor<8x3xf32>) -> tensor<4x3xf32>
  %low = stablehlo.constant dense<0xFF800000> : tensor<f32>
  %m = stablehlo.reduce(%y init: %low) applies stablehlo.maximum across dimensions = [1]
    : (tensor<4x3xf32>, tensor<f32>) -> tensor<4xf32>
  return %m : tensor<4xf32>
}
"""
