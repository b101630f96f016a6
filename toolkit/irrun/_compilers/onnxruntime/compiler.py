"""ONNX Runtime on the CPU, which PyTorch reaches through `torch.onnx.export`."""

from __future__ import annotations

from collections.abc import Sequence

from ..._graph.program import Program
from ..._support.errors import IrrunError
from ..compiler import Recipe, Steps, dynamic_shapes, keywords, strings
from ..gradients import with_grad
from . import call as onnxruntime_call

_LEVELS = ("ORT_DISABLE_ALL", "ORT_ENABLE_BASIC", "ORT_ENABLE_EXTENDED", "ORT_ENABLE_LAYOUT", "ORT_ENABLE_ALL")


def steps(
    program: Program,
    *,
    graph_optimization_level: str | None = None,
    disabled_optimizers: Sequence[str] | None = None,
    opset_version: int | None = None,
    optimize: bool | None = None,
    grad: bool = False,
) -> Steps:
    load, session = _session(graph_optimization_level, disabled_optimizers)
    start = f"lambda onnx: onnxruntime.InferenceSession(onnx, options{session})"
    load.append(f"onnx_program.initialize_inference_session(\n    {start}\n)")
    run = ["outputs = list(onnx_program(*inputs))"]
    for index, value in enumerate(program.entry.outputs):
        if getattr(value.type, "dtype", "").startswith("complex"):  # The exporter makes it a pair of reals.
            run.append(f"outputs[{index}] = torch.view_as_complex(outputs[{index}])")
    export = keywords({"opset_version": opset_version, "optimize": optimize})
    return [
        *with_grad(program, grad),
        ("prepare", f"exported = torch.export.export(model, inputs{dynamic_shapes(program)})"),
        ("convert", f"onnx_program = torch.onnx.export(exported, dynamo=True, verbose=False{export})"),
        ("load", "\n".join(load)),
        ("run", "\n".join(run)),
    ]


def onnx_steps(
    program: Program, *, graph_optimization_level: str | None = None, disabled_optimizers: Sequence[str] | None = None
) -> Steps:
    load, session = _session(graph_optimization_level, disabled_optimizers)
    load.append(f"session = onnxruntime.InferenceSession(model, options{session})")
    run = onnxruntime_call.call(program)
    return [("load", "\n".join(load)), *([("run", run)] if run else [])]


def _session(level: str | None, disabled: Sequence[str] | None) -> tuple[list[str], str]:
    """The lines that make `options`, and the session's other arguments."""
    lines = ["options = onnxruntime.SessionOptions()"]
    if level is not None:
        if level not in _LEVELS:
            raise IrrunError(f"graph_optimization_level is one of {', '.join(_LEVELS)}, not {level!r}.")
        lines.append(f"options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.{level}")
    names = None if disabled is None else strings("disabled_optimizers", disabled, "ConstantFolding")
    return lines, keywords({"providers": ["CPUExecutionProvider"], "disabled_optimizers": names})


RECIPES = (
    Recipe(
        "onnxruntime",
        steps,
        imports="import onnxruntime",
        probe="import onnxscript",
        numbers="computed",
        rounds_numbers=True,
        packages=("torch", "onnxruntime", "onnx", "onnxscript"),
        install="pip install onnx onnxruntime onnxscript",
        not_bugs={r"No module named 'onnxscript\._framework_apis": "This onnxscript is too old for this torch."},
        lowered="onnx_program.model_proto.SerializeToString()",
    ),
    Recipe(
        "onnxruntime",
        onnx_steps,
        ("onnx",),
        "import numpy\nimport onnxruntime",
        packages=("onnxruntime", "ml_dtypes"),
        install="pip install onnxruntime",
        not_bugs={
            r"Unsupported model IR version|Unknown model file format version|only \*guarantees\* support for models": (
                "The model is newer than this ONNX Runtime. Use a later release, or an older IR version and opset."
            ),
            r"Failed to construct locale": "This machine lacks a locale that the model needs.",
        },
    ),
)
