"""A program as the second call of a compiled artifact: the inputs of the first call, and the steps that make both."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from weakref import WeakKeyDictionary

import numpy as np

from .._engine.observer import Observer
from .._engine.retype import with_types
from .._formats.aten.source import attribute_of, comment
from .._graph import storage
from .._graph.model import Value
from .._graph.program import Program, arguments_of, as_only_call, as_second_call, derive, format_of, signature_of
from .._graph.roles import holds_code
from .._graph.sizes import index_bound, layout_like, repeated, traced_shape
from .._graph.types import Dim, TensorType, Type, is_integer, leaves, type_of
from .._judge.choices import is_random
from .._runner.payload import written
from .._support.errors import RunError, Unprepared
from .compiler import Step

_HALVED = ("bfloat16", "float16", "float32", "float64", "complex64", "complex128")
_RESIZED = '''\
def resized(x, shape, shift=1):
    """The values of x, moved along each axis, and cut or repeated to fill the shape."""
    for axis, size in enumerate(shape):
        x = x[(slice(None),) * axis + ([(at + shift) % x.shape[axis] for at in range(size)],)]
    return x.{copy}'''


@dataclass(frozen=True)
class FirstCall:
    """The call that comes before a second one. `program` holds its inputs, and `lines` make those from `inputs`."""

    program: Program
    lines: list[str]


_MADE: WeakKeyDictionary[Program, FirstCall] = WeakKeyDictionary()  # Each takes a run of the reference.


def after_call(first: Program, program: Program) -> Program:
    """`as_second_call`, with a first call at the sizes of `first`, which is the same program on other inputs."""
    shapes = Observer.after_running(first).shapes
    is_module = format_of(program).is_module

    def hinted(value: Value) -> Type:
        found = shapes.get(value.name, ())
        if not isinstance(value.type, TensorType) or len(found) != 1:
            return value.type
        sizes = (
            # In a module, a size without a hint hangs on data.
            replace(dim, hint=size) if isinstance(dim, Dim) and not (is_module and dim.hint is None) else dim
            for dim, size in zip(value.type.shape, next(iter(found)), strict=True)
        )
        return replace(value.type, shape=tuple(sizes))

    return as_second_call(with_types(program, hinted))


def called_like(original: Program, program: Program) -> Program:
    """`program`, which may have been read from a file of `original`, after the same first call if that has one."""
    if signature_of(program).is_second_call or not signature_of(original).is_second_call:
        return program
    types = {ours.name: theirs.type for ours, theirs in zip(program.entry.inputs, original.entry.inputs, strict=True)}
    return as_second_call(with_types(program, lambda value: types.get(value.name, value.type)))


def first_call(program: Program) -> FirstCall:
    """Inputs that differ from the program's wherever they can. Raises `Unprepared` if the reference takes none."""
    if (found := _MADE.get(program)) is None:
        found = _MADE[program] = _accepted_call(program)
    return found


def at_first_sizes(program: Program) -> Program:
    """The program on zeros of its first call's sizes, for what depends on no more than those."""
    pairs = ((traced_shape(*pair), pair[1]) for pair in zip(program.entry.inputs, arguments_of(program), strict=True))
    return derive(program, args=(given if shape is None else np.zeros(shape, given.dtype) for shape, given in pairs))


def _accepted_call(program: Program) -> FirstCall:
    inputs, args = program.entry.inputs, arguments_of(program)
    changed = [args[inputs.index(value)] for value in written(program, inputs)]
    roots = [id(storage.root(each)) for each in args if isinstance(each, np.ndarray)]
    if any(roots.count(id(storage.root(each))) > 1 for each in changed):
        raise Unprepared("irrun makes no earlier call of a program that writes inputs which share their storage.")
    shapes = [traced_shape(value, given) for value, given in zip(inputs, args, strict=True)]
    pairs = zip(args, shapes, strict=True)
    sizes = {pair for given, shape in pairs if shape for pair in zip(given.shape, shape, strict=True)}
    if any(old != new and 0 in (old, new) for old, new in sizes):
        raise Unprepared("irrun makes no earlier call at other sizes where one of them is 0.")
    for shifts_integers in (True, False):  # Some, such as offsets and shapes, are valid only in their order.
        found = _first_call(program, shapes, sizes, shifts_integers)
        if not (refusal := _refusal(found.program, program)):
            return found
    raise Unprepared(f"The program does not take the inputs that irrun made for an earlier call: {refusal}")


def with_first_call(program: Program, steps: Sequence[Step], again: str, *, carries_state: bool) -> list[Step]:
    """`steps` on the first call's inputs, and then those that run once more, on the program's own.

    `again` are lines that the new inputs need. Unless the compiler `carries_state`, both calls start from the same.
    """
    is_module = format_of(program).is_module
    resized = _RESIZED.format(copy="clone(memory_format=torch.contiguous_format)" if is_module else "copy()")
    items = "".join(f"        {line}\n" for line in first_call(program).lines)
    before = [
        f"\n{resized}\n\ndef first_of(inputs):\n    return (\n{items}    )\n",
        "# The first call, for which it is compiled.",
        "second_inputs, inputs = inputs, first_of(inputs)",
    ]
    between = ["\n# The second call.", "inputs = second_inputs", again]
    buffers = [f"model.{attribute_of(value)}" for value in written(program, program.entry.captures) if is_module]
    if buffers and not carries_state:
        before.append(f"buffers = [{', '.join(f'{each}.clone()' for each in buffers)}]")
        between += [f"{each}.data.copy_(buffers[{index}])" for index, each in enumerate(buffers)]
    if is_module and any(map(is_random, program.nodes)):
        between.append("torch.manual_seed(0)")
    start = [step.stage for step in steps].index("run")
    first, second = (Step("prepare", "\n".join(filter(None, lines))) for lines in (before, between))
    return [first, *steps, second, *steps[start:]]


def _first_call(
    program: Program, shapes: Sequence[tuple[int, ...] | None], sizes: set[tuple[int, int]], shifts_integers: bool
) -> FirstCall:
    args, lines = [], list[str]()
    for value, given, shape in zip(program.entry.inputs, arguments_of(program), shapes, strict=True):
        if shape is None or not given.size:
            args.append(given)
            lines += [f"inputs[{len(lines) + index}]," for index, _ in enumerate(leaves([given]))]
            continue
        array, code = _other_tensor(program, given, f"inputs[{len(lines)}]", shape, sizes, shifts_integers)
        args.append(array)
        later = f", which is {type_of(given)} in the second call" * (shape != given.shape)
        lines.append(f"{code},  # {comment(value.name)}{later}")
    return FirstCall(as_only_call(derive(program, args=args)), lines)


def _other_tensor(
    program: Program,
    given: np.ndarray,
    name: str,
    shape: tuple[int, ...],
    sizes: set[tuple[int, int]],
    shifts_integers: bool,
) -> tuple[np.ndarray, str]:
    """A tensor like `given` with other values, and an expression that makes the same of `name`."""
    shift = int(shifts_integers or not is_integer(given.dtype))
    strides, offset, filled = None, 0, shape
    if format_of(program).has_strides and not given.flags.c_contiguous:  # A compiler may rely on their order.
        strides, offset = layout_like(given, shape)
        filled = (offset + 1 + sum((size - 1) * stride for size, stride in zip(shape, strides, strict=True)),)
        given, name = given.flatten(), f"{name}.flatten()"
    array, code = repeated(given, filled, shift), f"resized({name}, {filled}{'' if shift else ', shift=0'})"
    change = ""
    if given.dtype.name in _HALVED:  # A sum or a maximum is the same in any order.
        array, change = np.asarray(array / 2, given.dtype), " / 2"
    elif bound := index_bound(given, sizes):
        array, change = np.asarray(array % bound, given.dtype), f" % {bound}"
    if strides is not None:
        code = f"({code}{change})" if change else code
        array = storage.view(storage.storage(array), array.dtype, shape, strides, offset)
        return array, f"{code}.as_strided({shape}, {tuple(strides)}, {offset})"
    if change and not format_of(program).is_module and not (shape and given.dtype.isbuiltin == 1):
        return array, f"__import__('numpy').asarray({code}{change}, {name}.dtype)"  # Or NumPy would change its type.
    return array, code + change


def _refusal(first: Program, program: Program) -> str:
    """Why the reference takes `first` worse than it does `program`, if it does."""
    own = None
    if any(map(holds_code, program.entry.walk())):  # On other values, a loop may never end.
        own = Observer.after_running(program, sees_all=False)
    try:
        failed = Observer.after_running(first, 100 * own.entries + 1000 if own else math.inf, sees_all=False).failed
    except RunError as error:
        return str(error)
    known = (own or Observer.after_running(program, sees_all=False)).failed if failed else {}
    return next((cause for node, cause in failed.items() if node not in known), "")
