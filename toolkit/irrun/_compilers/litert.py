"""LiteRT's interpreter, reached through `litert_torch.convert`."""

from __future__ import annotations

from .._graph.program import Program
from .compiler import Compiler, Step
from .steps import dynamic_shapes, keywords, with_grad

_LOAD = """\
interpreter = Interpreter(model_content=flatbuffer, experimental_default_delegate_latest_features=True)
interpreter.allocate_tensors()"""

# The converter narrows 64-bit inputs, so each is fed in the dtype that the model asks for.
_RUN = """\
runner = interpreter.get_signature_runner()
dtypes = {name: details["dtype"] for name, details in runner.get_input_details().items()}
results = runner(**{f"args_{i}": numpy.array(x, dtypes[f"args_{i}"], order="C") for i, x in enumerate(inputs)})
outputs = [results[f"output_{i}"] for i in range(len(results))]"""

# The converter names each tensor after the modules that its op was in, and the interpreter an op by its number.
_MARKS = """\
for node in model.graph.nodes:
    node.meta["nn_module_stack"] = {**node.meta.get("nn_module_stack", {}), "irrun": (node.name, "irrun")}"""

_TRACES = r"""
import re
from ai_edge_litert.schema_py_generated import Model

graph = Model.GetRootAs(bytes(flatbuffer)).Subgraphs(0)
numbers = re.findall(r"Node number (\d+) \(", str(error))
op = graph.Operators(int(numbers[-1])) if int(numbers[-1]) < graph.OperatorsLength() else None
clues = re.findall(r"\birrun_(\w+);", graph.Tensors(op.Outputs(0)).Name().decode())"""


def steps(
    program: Program,
    *,
    enable_x64: bool | None = None,
    lightweight_conversion: bool | None = None,
    strict_export: bool | str | None = None,
    grad: bool = False,
) -> list[Step]:
    options = keywords(
        {"enable_x64": enable_x64, "lightweight_conversion": lightweight_conversion, "strict_export": strict_export}
    )
    convert = f"flatbuffer = litert_torch.convert(model, inputs{dynamic_shapes(program)}{options}).model_content()"
    run = _RUN
    if any(getattr(value.type, "dtype", "") == "bfloat16" for value in program.entry.inputs):  # NumPy cannot take it.
        run = f"inputs = [x.float() if x.dtype == torch.bfloat16 else x for x in inputs]\n{run}"
    return [*with_grad(program, grad), Step("convert", convert), Step("load", _LOAD), Step("run", run)]


LITERT = Compiler(
    "litert",
    steps,
    imports="import litert_torch\nimport numpy\nfrom ai_edge_litert.interpreter import Interpreter",
    packages=("litert-torch",),
    versions=("ai-edge-litert", "litert-converter"),
    self_contained=True,
    reruns=True,
    narrows=True,
    lowered="flatbuffer",
    marks=_MARKS,
    traces=_TRACES,
)
