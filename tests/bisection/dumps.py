"""Real pass dumps, and faults to plant in them."""

import re
import subprocess

MODEL = """
func.func @main(%x: tensor<4xf32>) -> tensor<4xf32> {
  %a = stablehlo.constant dense<[1, 2, 3, 4]> : tensor<4xi32>
  %b = stablehlo.convert %a : (tensor<4xi32>) -> tensor<4xf32>
  %0 = call @square(%x) : (tensor<4xf32>) -> tensor<4xf32>
  %1 = stablehlo.add %0, %b : tensor<4xf32>
  %2 = stablehlo.add %0, %b : tensor<4xf32>
  %3 = stablehlo.maximum %1, %2 : tensor<4xf32>
  return %3 : tensor<4xf32>
}
func.func private @square(%x: tensor<4xf32>) -> tensor<4xf32> {
  %0 = stablehlo.multiply %x, %x : tensor<4xf32>
  return %0 : tensor<4xf32>
}
"""
PIPELINE = "symbol-dce,func.func(canonicalize,cse,loop-invariant-code-motion),strip-debuginfo,inline,symbol-dce"


def iree_opt(*flags, model=MODEL, pipeline=PIPELINE):
    from iree.compiler.tools.binaries import find_tool

    argv = [find_tool("iree-opt"), f"--pass-pipeline=builtin.module({pipeline})", "--mlir-disable-threading", *flags]
    return subprocess.run(argv, input=model, capture_output=True, text=True, check=True).stderr


def split(log):
    return re.split(r"(?=// -----// IR Dump )", log)


def planted(log, name, old, new):
    """As if the pass `name` had put `new` for `old`: in every dump of the affected function from then on."""
    dumps, started = [], False
    for dump in split(log):
        header = dump.partition("\n")[0]
        concerns = re.search(rf"[ (]{name}\b", header) and old in dump and "operation: @main" not in header
        started = started or bool(concerns and "Dump After" in header)
        dumps.append(dump.replace(old, new) if started else dump)
        started = started or bool(concerns and "Dump After" not in log)
    assert "".join(dumps) != log
    return "".join(dumps)
