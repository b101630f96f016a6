"""IREE's end-to-end tests of StableHLO, linalg, tensor, tosa and its own ops: each function is a case."""

from conformance import stablehlo_checks, suite

NAME = "iree-e2e"
_IN_ORDER = "expects the rounding of a sum made term by term: {} where the exact sum is {}"
_OPEN = "IREE leaves the order of these results open, so the engine gives none"
_STATE = "its state is four i32, where the specification has ui64, and it expects IREE's own random numbers"
KNOWN = {
    "linalg/large_linalg_matmul.mlir:0:matmul_2048x512x1024_f32_f32": _IN_ORDER.format(409.596, 409.6),
    "linalg/large_linalg_matmul.mlir:1:matmul_3456x1024x2048_f16_f16": _IN_ORDER.format(20.28, 20.48),
    "linalg_ext_ops/attention.mlir:3:softcap_attention1x3x4": (
        "expects the region to be applied to scores times log2(e), which IREE's lowering does and the op does not say"
    ),
    "linalg_ext_ops/topk_v2.mlir:4:topk_1d_repeat_max": _OPEN,
    "linalg_ext_ops/topk_v2.mlir:6:unsorted": _OPEN,
    "stablehlo_ops/philox.mlir:0:philox_i32": _STATE,
    "stablehlo_ops/three_fry.mlir:0:three_fry_i32": _STATE,
}


def cases():
    return stablehlo_checks.functions(suite.unpacked(NAME), "**/*.mlir")


def run(case):
    program = stablehlo_checks.program_of(suite.unpacked(NAME), case)
    if any(node.unstable == "random" for node in program.entry.walk()):
        return suite.Result("excluded", "expects IREE's own random numbers")
    return stablehlo_checks.judge(program)
