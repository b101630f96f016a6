"""ONNX Runtime on the CPU, reached through `torch.onnx.export`."""

from __future__ import annotations

from collections.abc import Sequence

from .._errors import IrrunError
from .._graph.program import Program
from .recipe import Recipe, Steps, dynamic_shapes, keywords

_LEVELS = ("ORT_DISABLE_ALL", "ORT_ENABLE_BASIC", "ORT_ENABLE_EXTENDED", "ORT_ENABLE_LAYOUT", "ORT_ENABLE_ALL")


def steps(
    program: Program,
    *,
    graph_optimization_level: str | None = None,
    disabled_optimizers: Sequence[str] | None = None,
    opset_version: int | None = None,
    optimize: bool | None = None,
) -> Steps:
    load = ["options = onnxruntime.SessionOptions()"]
    if graph_optimization_level is not None:
        if graph_optimization_level not in _LEVELS:
            raise IrrunError(
                f"graph_optimization_level is one of {', '.join(_LEVELS)}, not {graph_optimization_level!r}."
            )
        load.append(f"options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.{graph_optimization_level}")
    session = keywords({"providers": ["CPUExecutionProvider"], "disabled_optimizers": disabled_optimizers})
    start = f"lambda onnx: onnxruntime.InferenceSession(onnx, options{session})"
    load.append(f"onnx_program.initialize_inference_session(\n    {start}\n)")
    run = ["outputs = list(onnx_program(*inputs))"]
    for index, value in enumerate(program.entry.outputs):
        if getattr(value.type, "dtype", "").startswith("complex"):  # The exporter makes it a pair of reals.
            run.append(f"outputs[{index}] = torch.view_as_complex(outputs[{index}])")
    export = keywords({"opset_version": opset_version, "optimize": optimize})
    return [
        ("prepare", f"exported = torch.export.export(model, inputs{dynamic_shapes(program)})"),
        ("convert", f"onnx_program = torch.onnx.export(exported, dynamo=True, verbose=False{export})"),
        ("load", "\n".join(load)),
        ("run", "\n".join(run)),
    ]


RECIPE = Recipe(
    "onnxruntime",
    steps,
    imports="import onnxruntime",
    probe="import onnxscript",
    packages=("torch", "onnxruntime", "onnx", "onnxscript"),
    install="pip install onnx onnxruntime onnxscript",
)
