"""Shape computations in the `shape`, `tensor` and `arith` dialects."""

import numpy as np
import pytest

import irrun

BROADCAST = """func.func @main(%x: tensor<?xf32>, %y: tensor<?x?xf32>) -> tensor<?x?xf32> {
  %0 = shape.shape_of %x : tensor<?xf32> -> tensor<1xindex>
  %1 = shape.shape_of %y : tensor<?x?xf32> -> tensor<2xindex>
  %2 = shape.cstr_broadcastable %0, %1 : tensor<1xindex>, tensor<2xindex>
  %3 = shape.assuming %2 -> (tensor<?x?xf32>) {
    %4 = shape.broadcast %0, %1 : tensor<1xindex>, tensor<2xindex> -> tensor<2xindex>
    %5 = stablehlo.dynamic_broadcast_in_dim %x, %4, dims = [1] : (tensor<?xf32>, tensor<2xindex>) -> tensor<?x?xf32>
    shape.assuming_yield %5 : tensor<?x?xf32>
  }
  return %3 : tensor<?x?xf32>
}"""

SIZES = """func.func @main(%x: tensor<?x?xf32>) -> (tensor<3xi32>, i1) {
  %zero = arith.constant 0 : index
  %one = arith.constant 1 : index
  %rows = tensor.dim %x, %zero : tensor<?x?xf32>
  %shape = shape.shape_of %x : tensor<?x?xf32> -> tensor<2xindex>
  %columns = tensor.extract %shape[%one] : tensor<2xindex>
  %count = shape.num_elements %shape : tensor<2xindex> -> index
  %less = arith.subi %rows, %columns : index
  %large = arith.cmpi ugt, %less, %count : index
  %half = arith.divsi %less, %rows : index
  %all = tensor.from_elements %count, %less, %half : tensor<3xindex>
  %narrow = arith.index_cast %all : tensor<3xindex> to tensor<3xi32>
  return %narrow, %large : tensor<3xi32>, i1
}"""


def test_a_guarded_broadcast():
    x = np.arange(3, dtype="float32")
    assert irrun.run(BROADCAST, (x, np.ones((2, 1), "float32"))).outputs[0].tolist() == [[0, 1, 2]] * 2
    with pytest.raises(irrun.IrrunError, match=r"\[3\] and \[2, 2\] do not broadcast"):
        irrun.run(BROADCAST, (x, np.ones((2, 2), "float32")))


def test_arithmetic_on_sizes():
    x = (np.ones((2, 5), "float32"),)
    assert [each.tolist() for each in irrun.run(SIZES, x).outputs] == [[10, -3, -1], True]
    with pytest.raises(irrun.IrrunError, match=r"index \[-1\] is outside"):
        irrun.run(SIZES.replace("constant 1", "constant -1"), x)


def test_generated_dimension_variables_fit_the_generated_tensors():
    trace = irrun.run("""func.func @main(%b: tensor<i64>, %x: tensor<?x1xf32>) -> tensor<?xf32> {
      %0 = stablehlo.reshape %b : (tensor<i64>) -> tensor<1xi64>
      %1 = stablehlo.dynamic_reshape %x, %0 : (tensor<?x1xf32>, tensor<1xi64>) -> tensor<?xf32>
      return %1 : tensor<?xf32>
    }""")
    assert trace.outputs[0].shape == (trace["%b"],) == (2,)
