"""XLA runs a function named `main` on arrays of static shape. These steps make such a one of `module`'s entry."""

from __future__ import annotations

import itertools
from collections.abc import Iterable, Iterator
from dataclasses import replace
from typing import Any

from ..._formats.mlir.types import spell
from ..._graph.program import Program, arguments_of
from ..._graph.types import Dim, OpaqueType, TensorType, TupleType, Type, UnrankedType, leaves
from ..compiler import Step
from . import devices as xla_devices

_RENAME = """\
function = ir.SymbolTable(module.operation)[{old!r}]
ir.SymbolTable.replace_all_symbol_uses({old!r}, {new!r}, module.operation)
ir.SymbolTable.set_symbol_name(function, {new!r})"""

_ADD_CALLER = '''\
function.attributes["sym_visibility"] = ir.StringAttr.get("private", module.context)
caller = ir.Module.parse("""
{text}
""", module.context)
module.body.append(caller.body.operations[0])'''

_REFINE = """\
refined = jaxlib._jax.mlir.refine_polymorphic_shapes(str(module).encode(), validate_static_shapes=False)
module = ir.Module.parse(refined, module.context)"""


def as_main(program: Program) -> list[Step]:
    name = program.entry.name.partition("~")[0]
    if program.format == "hlo" or name == "main":
        return []
    calls_main = any(region.name == "main" for node in program.entry.walk() for region in node.regions)
    renames = [("main", "called.main")] * calls_main + [(name, "main")]
    return [Step("prepare", _RENAME.format(old=old, new=new)) for old, new in renames]


def for_arrays(program: Program) -> list[Step]:
    """A new `main` builds the tuples and the dynamic tensors that the program takes, and calls it."""
    entry = program.entry
    inputs, outputs = ([value.type for value in values] for values in (entry.inputs, entry.outputs))
    has_tuples = program.format != "hlo" and any(isinstance(type, TupleType) for type in (*inputs, *outputs))
    steps: list[Step] = []
    if has_tuples or any(map(_is_dynamic, leaves(inputs))) or any(map(_bounded_axes, leaves(outputs))):
        text = _Caller(program).text.replace("\\", "\\\\").replace('"""', '\\"\\"\\"')
        steps.append(
            Step("prepare", f"{_RENAME.format(old='main', new='program.main')}\n{_ADD_CALLER.format(text=text)}")
        )
    values = (*entry.inputs, *(value for node in entry.walk() for value in node.outputs))
    if any(map(_is_unbounded, leaves(value.type for value in values))):
        steps.append(Step("compile", _REFINE))
    return steps


def call(program: Program) -> str:
    """A token is no data: it goes in as an empty array, and is left out of the results."""
    inputs, outputs = (list(leaves(v.type for v in each)) for each in (program.entry.inputs, program.entry.outputs))
    given = "numpy.zeros(0, bool) if x is None else x" if any(map(_is_token, inputs)) else "x"
    lines = [xla_devices.execution(program, given), "outputs = [numpy.asarray(result) for result in results]"]
    data = [index for index, type in enumerate(outputs) if not _is_token(type)]
    if len(data) < len(outputs) or any(map(_bounded_axes, outputs)):
        lines[1] = f"outputs = [numpy.asarray(results[index]) for index in {data}]"
    sizes = itertools.count(len(outputs))
    for position, index in enumerate(data):
        for axis in _bounded_axes(outputs[index]):
            window = f"{':, ' * axis}: int(results[{next(sizes)}])"
            lines.append(f"outputs[{position}] = outputs[{position}][{window}]  # Without the padding up to its bound.")
    return "\n".join(lines)


class _Caller:
    def __init__(self, program: Program) -> None:
        self._is_hlo = program.format == "hlo"
        self._parameters: list[str] = []
        self._lines: list[str] = []
        inputs, outputs = ([v.type for v in each] for each in (program.entry.inputs, program.entry.outputs))
        values = list(arguments_of(program))
        if self._is_hlo:  # The translation has taken tuples apart.
            inputs, outputs, values = list(leaves(inputs)), list(leaves(outputs)), list(leaves(values))
        # A shape-polymorphic function from JAX takes its sizes as leading scalars, and refinement must see them.
        is_size = any(map(_is_unbounded, leaves(inputs)))
        operands = []
        for type, value in zip(inputs, values, strict=True):
            is_size = is_size and type in (TensorType("int32", ()), TensorType("int64", ()))
            operand = self._argument(type, value)
            operands.append(self._size(int(value), self._spell(type)) if is_size else operand)
        signature = f"({self._types(inputs)}) -> ({self._types(outputs)})"
        self._lines.append(
            f"{f'%r:{len(outputs)} = ' * bool(outputs)}call @program.main({', '.join(operands)}) : {signature}"
        )
        parts = [part for index, type in enumerate(outputs) for part in self._parts(f"%r#{index}", type)]
        results = [self._padded(*part) for part in parts]
        for name, type in parts:
            for axis in _bounded_axes(type):
                size = self._op(f"get_dimension_size {name}, dim = {axis} : ({spell(type)}) -> tensor<i32>")
                results.append((size, TensorType("int32", ())))
        types = self._types(type for _, type in results)
        self._lines.append(f"return {', '.join(name for name, _ in results)} : {types}" if results else "return")
        body = "".join(f"  {line}\n" for line in self._lines)
        main = f"func.func @main({', '.join(self._parameters)}) -> ({types}) {{\n{body}}}"
        self.text = f"{main}\nfunc.func private @program.main{signature}"

    def _argument(self, type: Type, value: Any) -> str:
        if isinstance(type, TupleType):
            items = [self._argument(*pair) for pair in zip(type.items, value, strict=True)]
            return self._op(f"tuple {', '.join(items)} : {self._spell(type)}")
        name, static = f"%arg{len(self._parameters)}", type
        if isinstance(type, TensorType | UnrankedType):
            static = (
                replace(type, shape=value.shape)
                if isinstance(type, TensorType)
                else TensorType(value.dtype.name, value.shape)
            )
        self._parameters.append(f"{name}: {self._spell(static)}")
        if _is_unbounded(type):
            return self._op(f"convert {name} : ({spell(static)}) -> {spell(type)}")
        return self._bounded(name, static, type) if isinstance(type, TensorType) and type.is_dynamic else name

    def _bounded(self, name: str, static: Any, type: TensorType) -> str:
        """XLA's CPU backend takes no bounded argument, so the tensor is padded and then told its sizes."""
        full, scalar = _at_bounds(type), spell(TensorType(type.dtype, ()))
        missing = [bound - size for bound, size in zip(full.shape, static.shape, strict=True)]
        zeros = [0] * len(missing)
        zero = self._op(f"convert {self._size(0)} : (tensor<i32>) -> {scalar}")
        padding = f"low = {zeros}, high = {missing}, interior = {zeros}"
        name = self._op(f"pad {name}, {zero}, {padding} : ({spell(static)}, {scalar}) -> {spell(full)}")
        return self._resized(name, full, type, static.shape)

    def _padded(self, name: str, type: Any) -> tuple[str, Type]:
        """A result comes back without its sizes, so those are returned beside it."""
        if not _bounded_axes(type):
            return name, type
        full = _at_bounds(type)
        return self._resized(name, type, full, full.shape), full

    def _resized(self, name: str, type: TensorType, wanted: TensorType, sizes: Any) -> str:
        for axis, size in enumerate(wanted.shape):
            if size != type.shape[axis]:
                before, type = type, replace(type, shape=(*type.shape[:axis], size, *type.shape[axis + 1 :]))
                operands = f"{name}, {self._size(sizes[axis])}, dim = {axis}"
                name = self._op(f"set_dimension_size {operands} : ({spell(before)}, tensor<i32>) -> {spell(type)}")
        return name

    def _parts(self, name: str, type: Type) -> Iterator[tuple[str, Type]]:
        if not isinstance(type, TupleType):
            yield name, type
            return
        for index, item in enumerate(type.items):
            part = self._op(f"get_tuple_element {name}[{index}] : ({self._spell(type)}) -> {self._spell(item)}")
            yield from self._parts(part, item)

    def _size(self, size: int, type: str = "tensor<i32>") -> str:
        return self._op(f"constant dense<{size}> : {type}")

    def _op(self, text: str) -> str:
        self._lines.append(f"%{len(self._lines)} = stablehlo.{text}")
        return f"%{len(self._lines) - 1}"

    def _types(self, types: Iterable[Type]) -> str:
        return ", ".join(map(self._spell, types))

    def _spell(self, type: Type) -> str:
        return "!stablehlo.token" if self._is_hlo and _is_token(type) else spell(type)


def _bounded_axes(type: Type) -> list[int]:
    sizes = type.shape if isinstance(type, TensorType) and not _is_unbounded(type) else ()
    return [axis for axis, size in enumerate(sizes) if isinstance(size, Dim)]


def _at_bounds(type: TensorType) -> Any:
    return replace(type, shape=tuple(size.upper or 0 if isinstance(size, Dim) else size for size in type.shape))


def _is_token(type: Type) -> bool:
    return isinstance(type, OpaqueType)


def _is_dynamic(type: Type) -> bool:
    return isinstance(type, UnrankedType) or (isinstance(type, TensorType) and type.is_dynamic)


def _is_unbounded(type: Type) -> bool:
    sizes = type.shape if isinstance(type, TensorType) else ()
    return isinstance(type, UnrankedType) or any(isinstance(size, Dim) and size.upper is None for size in sizes)
