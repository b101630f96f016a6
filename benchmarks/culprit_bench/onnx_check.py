"""Polygraphy's `--check` command: `python -m culprit_bench.onnx_check FAULT MESSAGE MODEL`."""

from __future__ import annotations

import signal
import sys
from typing import Any

import numpy as np
import onnx

from . import planted, work

FAILS = (3, -signal.SIGSEGV.value)  # Any other status is another failure, which counts as a pass.


def fails(fault: str, message: str, model: Any) -> bool:
    try:
        if fault not in planted.FAULTS:
            import onnxruntime

            planted.log("call", nodes=sum(node.op_type != "Constant" for node in model.graph.node))
            onnxruntime.InferenceSession(model.SerializeToString())
            return False
        compiled = planted.onnx_backend(fault, model, ())
    except Exception as error:
        return (message or "planted") in str(error)
    if planted.FAULTS[fault][1] != "negates":
        return False
    random = np.random.default_rng(0)
    shapes = ([dim.dim_value for dim in each.type.tensor_type.shape.dim] for each in model.graph.input)
    inputs = [random.standard_normal(shape, np.float32) for shape in shapes]
    return work.differ(compiled(*inputs), planted.onnx_runner(model)(*inputs))


if __name__ == "__main__":
    failed = fails(sys.argv[1], sys.argv[2], onnx.load(sys.argv[3]))
    planted.log("verdict", failed=failed)
    sys.exit(FAILS[0] if failed else 0)
