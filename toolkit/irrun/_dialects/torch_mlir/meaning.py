"""How ops of the torch dialect are compared: as `torch.export` has them, with attributes for constant operands."""

import contextlib
from dataclasses import replace
from typing import Any

from ..._graph.dataflow import Op, Slot, Tree, slots_in
from ..._graph.model import Operand
from ..._support.errors import IrrunError
from ..aten import meaning as aten
from ..meaning import plain
from .enums import token


def _restate(op: Op, translate: bool) -> None:
    if not op.kind.startswith("torch.aten."):
        return
    op.kind = op.kind.removeprefix("torch.") + ".default" * (op.kind.count(".") == 2)
    if (signature := aten.schema_of(op.kind)) is not None:
        for argument, operand in zip(signature.arguments, op.operands, strict=False):
            op.attrs[argument.name] = _argument(operand, str(argument.real_type))
        op.inputs = [slot for slot in op.inputs if not _is_number(slot)]
        aten.restate(op, translate)


def _is_number(slot: Slot) -> bool:
    return slot.op is not None and slot.op.node.op.startswith("torch.constant.")


def _argument(operand: Tree, kind: str) -> Any:
    if isinstance(operand, tuple):
        return tuple(_argument(item, kind) for item in operand)
    if not all(map(_is_number, slots_in(operand))):
        return Operand(0)
    value = operand and operand.op.node.attrs.get("value")
    enumeration = "dtype" if "ScalarType" in kind else "memory_format" if "MemoryFormat" in kind else ""
    with contextlib.suppress(IrrunError):
        return plain(token(enumeration, value) if enumeration and value is not None else value)
    return value


MEANING = replace(aten.MEANING, namespaces=("torch",), restate=_restate)
