"""PyTorch's own compiler, through `torch.compile`."""

from ..compiler import Compiler, Switch
from . import passes, steps

INDUCTOR = Compiler(
    "inductor",
    steps.steps,
    self_contained=True,
    reruns=True,
    switches=[
        Switch("pattern-matching optimizations off", config={"pattern_matcher": False}),
        Switch("fusion optimizations off", config={"max_fusion_size": 1, "realize_opcount_threshold": 0}),
        Switch("vectorizing optimizations off", config={"cpp.simdlen": 1}),
    ],
    passes=passes.search,
    sees_inputs=True,
    shares_inputs=True,
    keeps_strides=lambda config=None, **_: bool((config or {}).get("keep_output_stride", True)),
    numbers="all",
    error_stages={"TorchDynamoException": "compile"},
    not_bugs={
        r"InvalidCxxCompiler|Compiler: \S+ is not found": "Inductor needs a C++ compiler. Install g++, or set CXX.",
        r"Python\.h: No such file": "Inductor needs Python's C headers. Install python3-dev.",
    },
)
