"""Pieces of Python source, and checks of options, that the steps of several compilers share."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

from .._graph.model import Value
from .._graph.program import Program, arguments_of, role_of, signature_of
from .._graph.sizes import traced_shape
from .._graph.types import Dim, ScalarType, TensorType
from .._runner.payload import written
from .._support.errors import IrrunError
from .compiler import Step, Switch


def strings(option: str, given: Any, example: str) -> list[str]:
    if not isinstance(given, list | tuple) or not all(isinstance(each, str) and "\0" not in each for each in given):
        raise IrrunError(f"{option} is a list of strings such as {example!r}, not {given!r}.")
    return list(given)


def settings(option: str, given: Any, example: Mapping[str, Any]) -> dict[str, Any]:
    if not (given is None or (isinstance(given, dict) and all(isinstance(key, str) for key in given))):
        raise IrrunError(f"{option} is a dict such as {example!r}, not {given!r}.")
    return dict(given or {})


def list_literal(items: Sequence[str]) -> str:
    """A list as source text, an item to a line where it is long."""
    return repr(items) if len(repr(items)) < 100 else "[\n" + "".join(f"    {item!r},\n" for item in items) + "]"


# What `torch.export` imports on its first use.
EXPORT_IMPORTS = ("torch._dynamo", "torch.export._trace", "torch._functorch.aot_autograd", "networkx")
EXPORT_WARM_UP = "torch.export.default_decompositions().materialize()"


def keywords(options: Mapping[str, Any]) -> str:
    """Arguments to append to a call, without those that are None."""
    return "".join(f", {name}={value!r}" for name, value in options.items() if value is not None)


def dynamic_axes(program: Program) -> list[list[int]]:
    types = [value.type for value in program.entry.inputs]
    shapes = [each.shape if isinstance(each, TensorType) else () for each in types]
    return [[axis for axis, size in enumerate(shape) if not isinstance(size, int)] for shape in shapes]


def varying_axes(program: Program) -> set[tuple[str, int]]:
    """The inputs and axes that have another size in another call of the same artifact."""
    signature = signature_of(program)
    pairs = zip(program.entry.inputs, arguments_of(program), strict=True) if signature.is_second_call else ()
    traced = ((value.name, traced_shape(value, given) or (), given) for value, given in pairs)
    earlier = {
        (name, axis) for name, shape, given in traced for axis, size in enumerate(shape) if size != given.shape[axis]
    }
    return earlier | signature.varying


def dynamic_shapes(program: Program) -> str:
    """The `dynamic_shapes=` to append to an export of the program, if it has any.

    An axis that other calls have at another size must stay dynamic, where export would otherwise fix it in silence.
    """
    auto, varying = "torch.export.Dim.AUTO", varying_axes(program)
    specs = []
    for value, axes in zip(program.entry.inputs, dynamic_axes(program), strict=True):
        if value.type == ScalarType("int"):
            specs.append(auto)
        else:
            dims = (f"{axis}: {'torch.export.Dim.DYNAMIC' if (value.name, axis) in varying else auto}" for axis in axes)
            specs.append(f"{{{', '.join(dims)}}}" if axes else "None")
    return f", dynamic_shapes=({', '.join(specs)},)" if set(specs) - {"None"} else ""


def exporting(program: Program, line: str) -> str:
    """A `line` that calls `torch.export.export`, inside what it takes for all dynamic sizes to stay so."""
    sizes = (size for value in program.entry.inputs for size in getattr(value.type, "shape", ()))
    hints, blocks = [size.hint for size in sizes if isinstance(size, Dim)], []
    if 1 in hints:
        blocks.append("torch.fx.experimental._config.patch(backed_size_oblivious=True)")
    ops = {node.op for node in program.entry.walk()}
    rnns = [name for name in ("gru", "lstm") if hints and f"aten.{name}.input" in ops]
    blocks += (f"_patches.register_{name}_while_loop_decomposition()" for name in rnns)
    imports = "from torch.export import _patches\n" * bool(rnns)
    return f"{imports}with {', '.join(blocks)}:\n    {line}" if blocks else line


# For a compiler that starts from an exported program: the user's own export, and the inputs as that takes them.
OWN_EXPORT = Step("convert", "exported = torch.export.export(model, inputs, kwargs, dynamic_shapes=dynamic_shapes)")
OWN_INPUTS = "torch.utils._pytree.tree_leaves((inputs, kwargs))"
LISTING = "from irrun_guest.listing import Listing"  # For a `probe` that defines how a graph is listed.


def export_steps(program: Program, grad: bool) -> list[Step]:
    """The same of a graph."""
    line = f"exported = torch.export.export(model, inputs{dynamic_shapes(program)})"
    return [*with_grad(program, grad), Step("convert", exporting(program, line))]


def dtype_of(value: Value) -> str:
    """It is "object" for strings, and for what is no tensor."""
    return getattr(value.type, "dtype", None) or "object"


def dtypes_at_the_ends(program: Program) -> set[str]:
    """Those of the inputs and outputs."""
    return set(map(dtype_of, (*program.entry.inputs, *program.entry.outputs)))


def input_shapes(program: Program) -> dict[str, list[int]]:
    """Those of the arguments, by the inputs' names."""
    pairs = zip(program.entry.inputs, arguments_of(program), strict=True)
    return {value.name: list(given.shape) for value, given in pairs if isinstance(value.type, TensorType)}


def fixing_shapes(program: Program) -> list[Switch]:
    """The switch for an option `static_shapes`, if that would change anything."""
    return [Switch("static input shapes", static_shapes=True)] * any(dynamic_axes(program))


def with_flag(flags: Sequence[str], flag: str) -> list[str]:
    """`flag` in place of any other setting of it."""
    return [*(each for each in flags if flag_name(each) != flag_name(flag)), flag]


def flag_name(flag: str) -> str:
    return flag.lstrip("-").partition("=")[0]


def with_grad(program: Program, grad: bool) -> list[Step]:
    """The option `grad`. Outside `torch.no_grad()`, PyTorch picks other kernels, and compiles a training graph."""
    if not isinstance(grad, bool):
        raise IrrunError(f"grad is True or False, not {grad!r}.")
    if not grad:
        return []
    if changed := written(program, parameters(program)):  # The compiler would be blamed for refusing it.
        raise IrrunError(f"The program writes to {changed[0].name}, which PyTorch allows only without grad=True.")
    return [Step("prepare", "torch.set_grad_enabled(True)\nmodel.requires_grad_()")]


def parameters(program: Program) -> list[Value]:
    return [value for value in program.entry.captures if role_of(program, value) == "parameter"]
