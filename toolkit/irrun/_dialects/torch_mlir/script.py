"""TorchScript's ops on numbers, strings and lists, and those that only ask a tensor about itself."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from ..._graph.storage import Tensor
from ..._graph.types import is_float
from ..._support.errors import IrrunError
from ..._support.limits import MAX_RESULTS
from .enums import dtype_number

Function = Callable[..., Any]


class List(list[Any]):
    """A list that the program made, and so may change. The caller's lists stay as they are."""

    @classmethod
    def of(cls, items: Sequence[Any], times: int = 1) -> List:
        if len(items) * times > MAX_RESULTS:
            raise IrrunError(f"The list would be longer than irrun's limit of {MAX_RESULTS:,} items.")
        return cls(list(items) * times)


def lookup(op: str, operands: Sequence[Any]) -> Function | None:
    """`op` is without its `torch.`. None leaves it to ATen."""
    if op in _BY_OVERLOAD:
        return _BY_OVERLOAD[op]
    if any(isinstance(operand, Tensor) for operand in operands):
        return None
    name = ".".join(op.split(".")[:2])
    if name in _ARITHMETIC and operands and all(isinstance(operand, int | float) for operand in operands):
        return lambda *numbers: _wrapped(_ARITHMETIC[name](*numbers))
    return _COMPARISONS.get(name)


def _wrapped(number: Any) -> Any:
    """TorchScript's integers have 64 bits."""
    return (number + 2**63) % 2**64 - 2**63 if type(number) is int else number


def _in_floats(function: Function) -> Function:
    """Python raises where C gives an infinity or a NaN."""
    return lambda *numbers: float(function(*map(np.float64, numbers)))


def _by_kind(on_integers: Function, on_floats: Function) -> Function:
    return lambda *numbers: (on_floats if any(isinstance(n, float) for n in numbers) else on_integers)(*numbers)


def _changing(change: Function) -> Function:
    def apply(items: Any, *arguments: Any) -> List:
        if not isinstance(items, List):
            raise IrrunError("It changes only lists that the program itself has built.")
        change(items, *arguments)
        return items

    return apply


def _raise(message: str, kind: str | None = None) -> None:
    raise IrrunError(f"The program raised {kind or 'an exception'}: {message}")


def _same(a: Any, b: Any) -> bool:
    return a is b or (isinstance(a, bool) and isinstance(b, bool) and a == b)


# These go by name alone, since the overloads (`.int`, `.float_int`, `.Scalar`) only spell out the operands' types.
_ARITHMETIC: dict[str, Function] = {
    "aten.add": operator.add,
    "aten.sub": operator.sub,
    "aten.mul": operator.mul,
    "aten.neg": operator.neg,
    "aten.div": _in_floats(np.divide),
    "aten.floordiv": _by_kind(operator.floordiv, _in_floats(lambda a, b: np.floor(a / b))),
    "aten.remainder": _by_kind(operator.mod, _in_floats(np.remainder)),
    "aten.fmod": _in_floats(np.fmod),
    "aten.pow": _in_floats(np.power),
    "aten.sqrt": _in_floats(np.sqrt),
    "aten.log": _in_floats(lambda a, *base: np.log(a) / (np.log(base[0]) if base else 1)),
    "aten.exp": _in_floats(np.exp),
    "aten.ceil": math.ceil,
    "aten.floor": math.floor,
    "aten.__and__": operator.and_,
    "aten.__or__": operator.or_,
    "aten.__xor__": operator.xor,
    "aten.__not__": operator.not_,
    "aten.Int": int,
    "aten.Float": float,
    "aten.Bool": bool,
    "aten.__range_length": lambda start, stop, step: len(range(start, stop, step)),
    "aten.__derive_index": lambda index, start, step: start + index * step,
    "prim.abs": abs,
    "prim.min": min,
    "prim.max": max,
}
_COMPARISONS: dict[str, Function] = {
    f"aten.{name}": getattr(operator, name) for name in ("eq", "ne", "lt", "le", "gt", "ge")
}

_BY_OVERLOAD: dict[str, Function] = {
    "aten.pow.int_to_int": lambda a, b: _wrapped(pow(a, b, 2**64)) if b >= 0 else a**b,
    "aten.__is__": _same,
    "aten.__isnot__": lambda a, b: not _same(a, b),
    "prim.RaiseException": _raise,
    "prim.Uninitialized": lambda: None,
    "prim.Print": lambda *values: None,
    "aten.warn": lambda message, stacklevel: None,
    # Tensors
    "aten.dim": lambda x: x.ndim,
    **dict.fromkeys(("aten.size", "aten.sym_size"), lambda x: List(x.shape)),
    **dict.fromkeys(("aten.size.int", "aten.sym_size.int"), lambda x, dim: x.shape[dim]),
    **dict.fromkeys(("aten.numel", "aten.sym_numel"), lambda x: x.size),
    **dict.fromkeys(("aten.item", "aten.ScalarImplicit", "aten._local_scalar_dense"), lambda x: x.item()),
    **dict.fromkeys(("aten.Int.Tensor", "aten.IntImplicit"), lambda x: int(x.item())),
    **dict.fromkeys(("aten.Float.Tensor", "aten.FloatImplicit"), lambda x: float(x.item())),
    "aten.Bool.Tensor": lambda x: bool(x.item()),
    "aten._shape_as_tensor": lambda x: np.array(x.shape, np.int64),
    "aten.is_floating_point": lambda x: is_float(x.dtype),
    "prim.dtype": lambda x: dtype_number(x.dtype.name),
    "prim.layout": lambda x: 0,
    "prim.device": lambda x: "cpu",
    "prim.tolist": lambda x, *rank_and_kind: x.tolist(),
    "aten.device.with_index": lambda kind, index: f"{kind}:{index}",
    # Lists, tuples, dictionaries and strings
    "prim.ListConstruct": lambda *items: List(items),
    "prim.TupleConstruct": lambda *items: items,
    "prim.DictConstruct": lambda *both: dict(zip(both[: len(both) // 2], both[len(both) // 2 :], strict=True)),
    **dict.fromkeys(("prim.TupleIndex", "aten.__getitem__.t", "aten.__getitem__.Dict_str"), operator.getitem),
    **dict.fromkeys(("aten.len.t", "aten.len.str", "aten.len.Tensor"), len),
    **{f"aten.__contains__.{kind}": operator.contains for kind in ("int_list", "float_list", "str_list", "str")},
    "aten.list.t": List,
    "aten.add.t": lambda a, b: List.of([*a, *b]),
    "aten.mul.left_t": List.of,
    "aten.slice.t": lambda items, start, end, step: List(items[start:end:step]),
    "aten.all.bool": all,
    "aten.any.bool": any,
    "prim.min.self_int": min,
    "prim.max.self_int": max,
    "aten.append.t": _changing(list.append),
    "aten.insert.t": _changing(list.insert),
    "aten._set_item.t": _changing(list.__setitem__),
    "aten.sort.int": _changing(lambda items, reverse: items.sort(reverse=reverse)),
    "aten.keys.str": List,
    "aten.get.default_str": dict.get,
    "aten.Float.str": float,
}
