"""LiteRT's interpreter, on a TFLite file or on what `litert_torch.convert` makes of a PyTorch model."""

from __future__ import annotations

from typing import Any

from .._graph.program import Program
from .compiler import Compiler, Step, Switch
from .steps import EXPORT_IMPORTS, EXPORT_WARM_UP, dynamic_shapes, keywords, with_grad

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
def mark(graph):
    for node in graph.nodes:
        stack = node.meta.get("nn_module_stack", {})
        node.meta["nn_module_stack"] = {**stack, "irrun": stack.get("irrun", (node.name, "irrun"))}

def export_with_marks(*args, **kwargs):
    exported = export_with_marks.unmarked(*args, **kwargs)
    mark(exported.graph)
    return exported

if isinstance(model, torch.fx.GraphModule):
    mark(model.graph)
elif not hasattr(torch.export.export, "unmarked"):
    export_with_marks.unmarked, torch.export.export = torch.export.export, export_with_marks"""

# A signature names nested arguments and results by their paths.
_NAMES = """\
from litert_torch._convert.signature import Signature
from litert_torch.backend.export_utils import flat_dict_names, get_children
input_names = Signature("", model, inputs, kwargs).flat_arg_names
structure = torch.utils._pytree.tree_structure(model(*copy.deepcopy(inputs), **copy.deepcopy(kwargs)))
output_names = flat_dict_names(get_children(structure), structure.context)"""

_OWN_RUN = """\
runner = interpreter.get_signature_runner()
leaves = torch.utils._pytree.tree_leaves((inputs, kwargs))
given = {name: torch.as_tensor(x).detach() for name, x in zip(input_names, leaves) if x is not None}
given = {name: x.float() if x.dtype == torch.bfloat16 else x for name, x in given.items()}
details = runner.get_input_details()
results = runner(**{name: numpy.array(given[name], each["dtype"], order="C") for name, each in details.items()})
names = [f"output_{i}" for i in range(len(results))] if "output_0" in results else output_names
outputs = [numpy.asarray(results[name]) for name in names if name in results]"""

_FILE_RUN = """\
ports = [each["index"] for each in interpreter.get_input_details()]
for port, x in zip(ports, inputs):
    interpreter.resize_tensor_input(port, x.shape)
interpreter.allocate_tensors()
for port, x in zip(ports, inputs):
    interpreter.set_tensor(port, x)
interpreter.invoke()
outputs = [interpreter.get_tensor(each["index"]) for each in interpreter.get_output_details()]"""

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


def own_steps(program: Program, *, grad: bool = False, **options: Any) -> list[Step]:
    arguments = f"model, inputs, kwargs or None, dynamic_shapes=dynamic_shapes{keywords(options)}"
    return [
        Step("convert", f"flatbuffer = litert_torch.convert({arguments}).model_content()"),
        Step("load", _LOAD),
        Step("prepare", _NAMES),
        Step("run", _OWN_RUN),
    ]


def file_steps(program: Program, *, xnnpack: bool = True) -> list[Step]:
    without = ", experimental_op_resolver_type=OpResolverType.BUILTIN_WITHOUT_DEFAULT_DELEGATES" * (not xnnpack)
    load = f"interpreter = Interpreter(model_content=model{without})\ninterpreter.allocate_tensors()"
    return [Step("load", load), Step("run", _FILE_RUN)]


LITERT = Compiler(
    "litert",
    steps,
    formats=("aten", "tflite"),
    by_format={
        "tflite": {
            "steps": file_steps,
            "imports": "from ai_edge_litert.interpreter import Interpreter, OpResolverType",
            "packages": ("ai-edge-litert",),
            "switches": (Switch("XNNPACK off", xnnpack=False),),
            "own_steps": None,
            "narrows": False,
            **dict.fromkeys(("versions", "lazy_imports"), ()),
            **dict.fromkeys(("warm_up", "lowered", "marks", "traces"), ""),
        }
    },
    imports="import copy\nimport litert_torch\nimport numpy\nfrom ai_edge_litert.interpreter import Interpreter",
    lazy_imports=EXPORT_IMPORTS,
    warm_up=EXPORT_WARM_UP,
    packages=("litert-torch",),
    versions=("ai-edge-litert", "litert-converter"),
    self_contained=True,
    reruns=True,
    own_steps=own_steps,
    narrows=True,
    lowered="flatbuffer",
    marks=_MARKS,
    traces=_TRACES,
)
