"""Quantized tensors. The expected integers are worked out from the specification's formulas."""

import numpy as np
import pytest

import irrun

HALVES = "!quant.uniform<i8:f32, 0.5:10>"
QUARTERS = "!quant.uniform<i8:f32, 0.25:-3>"
WIDE = "!quant.uniform<i32:f32, 0.5:0>"
COLUMNS = "!quant.uniform<i8:f32:1, {0.5:0, 2.0:1}>"
ROWS = COLUMNS.replace("f32:1", "f32:0")


def run(op, operands, result, rest=""):
    """`operands` are pairs of a type and a literal, of stored integers where the type is quantized."""
    lines = []
    for index, (tensor, literal) in enumerate(operands):
        shape, _, quantized = tensor.partition("!quant.uniform<")
        stored = shape + quantized.partition(":")[0]
        value = f"value = dense<{literal}> : tensor<{stored}>"
        lines.append(f'%{index} = "stablehlo.constant"() {{{value}}} : () -> tensor<{tensor}>')
    names = ", ".join(f"%{index}" for index in range(len(operands)))
    types = ", ".join(f"tensor<{tensor}>" for tensor, _ in operands)
    lines.append(f'%r = "stablehlo.{op}"({names}) {rest} : ({types}) -> tensor<{result}>')
    body = "\n".join(lines)
    text = f"func.func @main() -> tensor<{result}> {{\n{body}\nreturn %r : tensor<{result}>\n}}"
    return irrun.run(text).outputs[0].tolist()


def test_quantize_rounds_to_even_and_clamps():
    reals = ("5xf32", "[0.25, 0.75, -1.0, 1000.0, -1000.0]")
    assert run("uniform_quantize", [reals], f"5x{HALVES}") == [10, 12, 8, 127, -128]
    assert run("uniform_quantize", [reals], "5x!quant.uniform<i8<-5:11>:f32, 0.5:10>") == [10, 11, 8, 11, -5]
    assert run("uniform_quantize", [reals], "5x!quant.uniform<u4:f32, 0.5:1>") == [2, 2, 0, 15, 0]


def test_dequantize_does_not_wrap():
    assert run("uniform_dequantize", [(f"2x{HALVES}", "[-128, 127]")], "2xf32") == [-69.0, 58.5]


def test_per_axis():
    stored = (f"2x2x{COLUMNS}", "[[2, 2], [4, 4]]")
    assert run("uniform_dequantize", [stored], "2x2xf32") == [[1, 2], [2, 6]]
    assert run("uniform_quantize", [stored], f"2x2x{HALVES}") == [[12, 14], [14, 22]]
    assert run("transpose", [stored], f"2x2x{ROWS}", "{permutation = array<i64: 1, 0>}") == [[2, 4], [2, 4]]


def test_ops_work_on_the_expressed_values():
    x, y = (f"2x{HALVES}", "[12, 6]"), (f"2x{QUARTERS}", "[5, -7]")  # [1, -2] and [2, -1]
    assert run("multiply", [x, y], f"2x{QUARTERS}") == [5, 5]
    assert run("compare", [x, y], "2xi1", "{comparison_direction = #stablehlo<comparison_direction LT>}") == [True] * 2
    assert run("select", [("2xi1", "[true, false]"), x, y], f"2x{HALVES}") == [12, 8]


def test_products():
    weights = (f"2x2x{COLUMNS}", "[[2, 2], [4, 4]]")
    assert run("dot", [("1x2xf32", "[[1.0, 0.25]]"), weights], "1x2xf32") == [[1.5, 3.5]]
    assert run("dot", [(f"1x2x{HALVES}", "[[12, 14]]"), weights], f"1x2x{WIDE}") == [[10, 28]]
    with pytest.raises(irrun.IrrunError, match="quantized or floating-point result"):
        run("dot", [(f"1x2x{HALVES}", "[[12, 14]]"), weights], "1x2xi32")


def test_moving_keeps_every_stored_bit():
    assert run("reshape", [(f"1x{WIDE}", np.iinfo("int32").max - 1)], WIDE) == np.iinfo("int32").max - 1
    with pytest.raises(irrun.IrrunError, match="not quantized as its operand"):
        run("reshape", [(f"1x{HALVES}", 1)], QUARTERS)


@pytest.mark.parametrize(("element", "expected"), [(HALVES, 22), (WIDE, 12)])
def test_a_reduction_adds_expressed_values(element, expected):
    scalar = f"tensor<{element}>"
    body = f"""({{ ^bb0(%a: {scalar}, %b: {scalar}):
      %c = stablehlo.add %a, %b : {scalar}
      stablehlo.return %c : {scalar}
    }}) {{dimensions = array<i64: 0>}}"""
    assert run("reduce", [(f"3x{HALVES}", "[12, 14, 16]"), (HALVES, 10)], element, body) == expected
