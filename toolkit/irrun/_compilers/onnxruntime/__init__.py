"""ONNX Runtime on the CPU, which PyTorch reaches through `torch.onnx.export`."""

from ..compiler import Compiler, Switch
from . import passes, steps

ONNXRUNTIME = Compiler(
    "onnxruntime",
    steps.onnx_steps,
    formats=("aten", "onnx"),
    packages=("onnxruntime", "ml_dtypes"),
    imports="import numpy\nimport onnxruntime",
    self_contained=True,
    reruns=True,
    switches=[
        Switch("graph optimizations off", graph_optimization_level="ORT_DISABLE_ALL"),
        Switch("the ONNX exporter's optimizations off", optimize=False),
    ],
    passes=passes.search,
    not_bugs={
        r"Unsupported model IR version|Unknown model file format version|only \*guarantees\* support for models": (
            "The model is newer than this ONNX Runtime. Use a later release, or an older IR version and opset."
        ),
        r"Failed to construct locale": "This machine lacks a locale that the model needs.",
    },
    by_format={
        "aten": {
            "steps": steps.aten_steps,
            "packages": ("onnxruntime", "onnx", "onnxscript"),
            "imports": "import onnxruntime",
            "probe": "import onnxscript",
            "lowered": "onnx_program.model_proto.SerializeToString()",
            "not_bugs": {r"No module named 'onnxscript\._framework_apis": "This onnxscript is too old for this torch."},
            "numbers": "computed",
            "rounds_numbers": True,
        }
    },
)
