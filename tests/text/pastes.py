"""One small program in each language. All three compute `x * x + x`."""

import numpy as np

X = np.array([1, 2, 3], np.float32)
Y = [2, 6, 12]

MLIR = """\
#loc1 = loc("a {b} // c")
module @jit_f {
  // A comment with a brace { and a quote ".
  func.func public @main(%arg0: tensor<3xf32>) -> tensor<3xf32> {
    %0 = stablehlo.multiply %arg0, %arg0 : tensor<3xf32> loc(#loc1)
    %1 = stablehlo.add %0, %arg0 : tensor<3xf32> loc(#loc2)
    return %1 : tensor<3xf32>
  }
}
#loc2 = loc("f.py":3:4)
"""

HLO = """\
HloModule jit_f, entry_computation_layout={(f32[3]{0})->f32[3]{0}}

FileNames
1 "f.py"

square {
  a = f32[3]{0} parameter(0)
  ROOT b = f32[3]{0} multiply(a, a), metadata={op_name="jit(f)/mul[{(]"}
}

ENTRY main.5 {
  x = f32[3]{0} parameter(0)
  s = f32[3]{0} call(x), to_apply=square
  ROOT y = f32[3]{0} add(s, x), metadata={op_name="jit(f)"}
}
"""

ONNX = """\
<
  ir_version: 8,
  opset_import: ["" : 18]
>
f (float[3] x) => (float[3] y)
<
  float[1] unused = {1}
>
{
  # It's a comment {
  s = Mul(x, x)
  y = Add(s, x)
}
"""

LANGUAGES = {"stablehlo": MLIR, "hlo": HLO, "onnx": ONNX}


def function(name, op="add", visibility=""):
    return f"""\
func.func {visibility}@{name}(%arg0: tensor<3xf32>) -> tensor<3xf32> {{
  %0 = stablehlo.{op} %arg0, %arg0 : tensor<3xf32>
  return %0 : tensor<3xf32>
}}
"""


def module(*functions):
    return "module {\n" + "".join(f"  {line}" for each in functions for line in each.splitlines(True)) + "}\n"
