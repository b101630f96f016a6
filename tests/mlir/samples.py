"""Small modules that between them use most of the syntax that irrun reads."""

STABLEHLO = """\
#loc1 = loc("model.py":7:3)
module @jit_step attributes {mhlo.num_partitions = 1 : i32} {
  func.func public @main(%x: tensor<2x3xf32> {mhlo.sharding = ""} loc("x"), %n: tensor<i32>) -> (tensor<2xf32>, tensor<3x2xf32>) {
    %zero = stablehlo.constant dense<0.000000e+00> : tensor<f32>
    %w = stablehlo.constant dense<[[1.0, -2.0], [0.5, 4.0], [3.0, 0x40000000]]> : tensor<3x2xf32>
    %0 = stablehlo.dot_general %x, %w, contracting_dims = [1] x [0], precision = [DEFAULT, DEFAULT] : (tensor<2x3xf32>, tensor<3x2xf32>) -> tensor<2x2xf32> loc(#loc2)
    %1 = call @square(%0) : (tensor<2x2xf32>) -> tensor<2x2xf32>
    %c = stablehlo.constant dense<0> : tensor<i32>
    %2:2 = stablehlo.while(%i = %c, %sum = %1) : tensor<i32>, tensor<2x2xf32>
    cond {
      %3 = stablehlo.compare  LT, %i, %n,  SIGNED : (tensor<i32>, tensor<i32>) -> tensor<i1>
      stablehlo.return %3 : tensor<i1>
    } do {
      %one = stablehlo.constant dense<1> : tensor<i32>
      %3 = stablehlo.add %i, %one : tensor<i32>
      %4 = stablehlo.add %sum, %0 : tensor<2x2xf32>
      stablehlo.return %3, %4 : tensor<i32>, tensor<2x2xf32>
    }
    %3 = stablehlo.reduce(%2#1 init: %zero) applies stablehlo.add across dimensions = [1] : (tensor<2x2xf32>, tensor<f32>) -> tensor<2xf32>
    %4 = "stablehlo.transpose"(%x) <{permutation = array<i64: 1, 0>}> : (tensor<2x3xf32>) -> tensor<3x2xf32>
    %5 = stablehlo.slice %4 [0:3, 0:2:1] : (tensor<3x2xf32>) -> tensor<3x2xf32>
    %6 = chlo.erf %5 : tensor<3x2xf32> -> tensor<3x2xf32>
    return %3, %6 : tensor<2xf32>, tensor<3x2xf32>
  }
  func.func private @square(%x: tensor<2x2xf32>) -> tensor<2x2xf32> {
    %0 = stablehlo.multiply %x, %x : tensor<2x2xf32>
    return %0 : tensor<2x2xf32>
  }
}
#loc2 = loc("jit(step)/encoder/dense/dot_general"(#loc1))
"""  # noqa: E501

TORCH_ONNX = """\
module {
  func.func @main(%x: !torch.vtensor<[?,2],f32>) -> !torch.vtensor<[?,1],f32> attributes {torch.onnx_meta.ir_version = 8 : si64, torch.onnx_meta.opset_version = 18 : si64} {
    %none = torch.constant.none
    %0 = torch.operator "onnx.Constant"() {torch.onnx.value = dense_resource<scale> : tensor<2xf32>} : () -> !torch.vtensor<[2],f32>
    %1 = torch.operator "onnx.Mul"(%x, %0) : (!torch.vtensor<[?,2],f32>, !torch.vtensor<[2],f32>) -> !torch.vtensor<[?,2],f32>
    %2:2 = torch.operator "onnx.Split"(%1, %none) {torch.onnx.axis = -1 : si64, torch.onnx.num_outputs = 2 : si64} : (!torch.vtensor<[?,2],f32>, !torch.none) -> (!torch.vtensor<[?,1],f32>, !torch.vtensor<[?,1],f32>)
    %3 = torch.operator "onnx.Sub"(%2#0, %2#1) : (!torch.vtensor<[?,1],f32>, !torch.vtensor<[?,1],f32>) -> !torch.vtensor<[?,1],f32>
    return %3 : !torch.vtensor<[?,1],f32>
  }
}

{-#
  dialect_resources: {
    builtin: {
      scale: "0x040000000000004000004040"
    }
  }
#-}
"""  # noqa: E501

LINALG = """\
#map = affine_map<(d0, d1) -> (d0, d1)>
!matrix = tensor<4x8xf32>
module {
  util.global private @bias = dense<1.0> : tensor<8xf32>
  // Doubles, then counts.
  func.func @main(%a: !matrix, %n: index) -> (!matrix, f32) {
    %empty = tensor.empty() : !matrix
    %0 = linalg.generic {indexing_maps = [#map, #map], iterator_types = ["parallel", "parallel"]}
        ins(%a : !matrix) outs(%empty : !matrix) {
    ^bb0(%in: f32, %out: f32):
      %twice = arith.addf %in, %in : f32
      linalg.yield %twice : f32
    } -> !matrix
    %c0 = arith.constant 0 : index
    %c1 = arith.constant 1 : index
    %start = arith.constant 0.0 : f32
    %1 = scf.for %i = %c0 to %n step %c1 iter_args(%sum = %start) -> (f32) {
      %item = tensor.extract %0[%i, %c0] : !matrix
      %next = arith.addf %sum, %item : f32
      scf.yield %next : f32
    }
    return %0, %1 : !matrix, f32
  }
}
"""


def function(body, signature="(%x: tensor<2xf32>) -> tensor<2xf32>"):
    return f"func.func @main{signature} {{\n{body}\n}}\n"
