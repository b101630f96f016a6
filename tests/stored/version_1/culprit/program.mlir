module {
  func.func @main(%v1: tensor<3xf32>) -> tensor<3xf32> {
    %v2 = stablehlo.sine %v1 : tensor<3xf32>
    return %v2 : tensor<3xf32>
  }
}
