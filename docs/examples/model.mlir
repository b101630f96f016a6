func.func @main(%x: tensor<4xf32>, %y: tensor<4xf32>) -> tensor<4xf32> {
  %0 = call @square(%x) : (tensor<4xf32>) -> tensor<4xf32>
  %1 = stablehlo.add %0, %y : tensor<4xf32>
  %2 = stablehlo.sqrt %1 : tensor<4xf32>
  return %2 : tensor<4xf32>
}

func.func private @square(%v: tensor<4xf32>) -> tensor<4xf32> {
  %0 = stablehlo.multiply %v, %v : tensor<4xf32>
  return %0 : tensor<4xf32>
}
