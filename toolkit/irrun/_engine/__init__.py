"""The evaluator, and the kernels that it runs.

`evaluator` walks a program and hands each node to an executor, which `executors` picks. A dialect's package (`aten`,
`onnx`, `stablehlo`, `hlo`, `torch_mlir`) binds the node to a function in `kernels`, and `results` checks what that
gives. Other executors wrap these: `witness` for float64 or to go on past a failure, `devices` for a GPU.
`trace` is `irrun.run`, with its values in a `store`. `stepper` is `irrun.step`: a `cursor` on a `replay`.
"""
