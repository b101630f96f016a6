"""The JSON members of a `.pt2` archive, as torch's schema classes, with every string checked.

Torch pastes names into Python source, evaluates sizes, looks up call targets by attribute, and imports modules that a
pytree spec names. So a string must be a plain identifier unless `_RULES` says otherwise, which also covers the fields
that a later torch adds.
"""

from __future__ import annotations

import ast
import dataclasses
import enum
import json
import math
import re
import types
import typing
import unicodedata
from collections.abc import Callable, Mapping
from functools import cache
from typing import Any

import torch
from torch._export.serde import schema
from torch._export.serde.union import _Union

from ..._guest.fx import PYTHON_OPS, resolve
from ..archive import Damaged, Unsafe
from ..source import quote
from .expressions import is_guard, is_size_expression

MAX_NESTING = 100
_MAX_TERMS = 2000

_PYTHON_TARGETS = {f"{target.__module__}.{target.__name__}" for target in PYTHON_OPS.values()}
_NAMESPACES = ("aten", "prims", "quantized_decomposed", "torchvision")
_HIGHER_ORDER = {
    *("cond", "while_loop", "map_impl", "scan", "associative_scan", "flex_attention", "invoke_subgraph"),
    *("wrap_with_set_grad_enabled", "wrap_with_autocast"),
}
_CONTAINERS = ("builtins.tuple", "builtins.list", "builtins.dict", "collections.OrderedDict")
_CONTROL = re.compile(r"[\x00-\x09\x0b-\x1f]")
_MODULE = re.compile(r"[^,;()\[\]]*,[^,;()\[\]]*,[^,;()\[\]]*")


def parse(kind: type, content: bytes) -> Any:
    return _convert(kind, _loads(content), _identifier, 0)


def _loads(text: str | bytes) -> Any:
    try:
        return json.loads(text)
    except RecursionError:
        raise Damaged(f"it is nested more than {MAX_NESTING} levels deep") from None


def _convert(kind: Any, data: Any, rule: Callable[[str], Any], depth: int) -> Any:
    if depth > MAX_NESTING:
        raise Damaged(f"it is nested more than {MAX_NESTING} levels deep")
    if kind is str and isinstance(data, str):
        return rule(data)
    if kind in (int, bool) and isinstance(data, int):
        return data
    if kind is float and isinstance(data, int | float | str):  # Infinities are written as strings.
        return float(data)
    if isinstance(kind, enum.EnumType):
        return kind(data)
    container, items = typing.get_origin(kind), typing.get_args(kind)
    if container in (typing.Union, types.UnionType):
        return None if data is None else _convert(items[0], data, rule, depth)
    if container is list and isinstance(data, list):
        return [_convert(items[0], item, rule, depth + 1) for item in data]
    if container is dict and isinstance(data, dict):
        return {key: _convert(items[1], item, rule, depth + 1) for key, item in data.items()}
    if dataclasses.is_dataclass(kind) and isinstance(data, dict):
        return _record(kind, data, depth)
    raise Damaged(f"it has {quote(data)} in place of a value of type {getattr(kind, '__name__', kind)}")


def _record(kind: Any, data: Mapping[str, Any], depth: int) -> Any:
    if kind is schema.Device:
        return schema.Device("cpu")  # So that a file written on a GPU opens anywhere.
    fields = {
        name: _convert(hint, data[name], rule, depth + 1)
        for name, (hint, rule) in _fields(kind).items()
        if name in data
    }
    if "metadata" in fields:
        fields["metadata"] = _origin(fields["metadata"])
    if kind is schema.NamedArgument and fields["name"] == "assert_msg":
        fields["arg"] = _message(fields["arg"])
    for symbol in fields.get("range_constraints", ()):
        if re.fullmatch(r"[a-z]+\W*[\d_]{7,}\s*", symbol):  # Torch counts up to a symbol's number, one by one.
            raise Damaged(f"{quote(symbol)} is not the name of a size")
    return kind.create(**fields) if issubclass(kind, _Union) else kind(**fields)


@cache
def _fields(kind: type) -> Mapping[str, tuple[Any, Callable[[str], Any]]]:
    hints = typing.get_type_hints(kind, vars(schema))
    return {field.name: (hints[field.name], _RULES.get(field.name, _identifier)) for field in dataclasses.fields(kind)}


def _origin(metadata: Mapping[str, str]) -> dict[str, str]:
    """The two entries that irrun shows. Torch resolves names in the others, and fails on a comma in a module's name."""
    modules = [item for item in metadata.get("nn_module_stack", "").split(";") if _MODULE.fullmatch(item)]
    # Compilers quote both in comments of the code that they generate, and a carriage return would end one.
    frames = _CONTROL.sub(" ", metadata.get("stack_trace", ""))
    return {"stack_trace": frames, "nn_module_stack": _CONTROL.sub(" ", ";".join(modules)).replace("\n", " ")}


def _message(argument: Any) -> Any:
    """Inductor pastes an assertion's message between the quotes of a C++ string, as it is."""
    if argument.type != "as_string":
        raise Damaged(f"it has an {argument.type} in place of an assertion's message")
    return schema.Argument.create(as_string=re.sub(r"[\\\x00-\x1f]", " ", argument.value).replace('"', "'"))


def _identifier(text: str) -> str:
    # Python would read a name that is not in this form as another.
    if text and not (text.isidentifier() and unicodedata.is_normalized("NFKC", text)):
        raise Unsafe(f"the name {quote(text)} is not a plain identifier, and would become part of generated code")
    return text


def _size(text: str) -> str:
    if not is_size_expression(text):
        raise Unsafe(f"the size {quote(text)} is more than plain arithmetic, and would be evaluated as Python")
    _terms(ast.parse(text, mode="eval").body)
    return text


def _terms(node: ast.expr) -> int:
    """How many the size has once torch has multiplied it out. A line of brackets can make billions."""
    match node:
        case ast.UnaryOp(_, operand):
            return _terms(operand)
        case ast.Call(ast.Name("Pow"), [base, exponent]):
            terms, _ = _terms(base), _terms(exponent)
            power = math.prod(max(int(each), 1) for each in re.findall(r"\b\d+", ast.unparse(exponent)))
            count = math.comb(terms + min(power, _MAX_TERMS) - 1, terms - 1)
        case ast.Call(ast.Name(name), operands):
            inner = list(map(_terms, operands))
            count = sum(inner) if name == "Add" else math.prod(inner) if name == "Mul" else 1
        case _:
            count = 1
    if count > _MAX_TERMS:
        raise Unsafe(f"the size {quote(ast.unparse(node))} is more than plain arithmetic: it has too many terms")
    return count


def _guard(text: str) -> str:
    if not is_guard(text):
        raise Unsafe(f"the guard {quote(text)} is more than arithmetic on sizes, and is meant to be run as Python")
    return text


@cache
def _target(text: str) -> str:
    if text in _PYTHON_TARGETS:
        return text
    match = re.fullmatch(r"torch\.ops\.((\w+)\.(\w+)(\.\w+)?)", text, re.ASCII)
    if match and match[2] == "higher_order" and match[3] in _HIGHER_ORDER and not match[4]:
        return text
    if match and match[2] in _NAMESPACES and match[4]:
        try:
            op = resolve(match[1])
        except LookupError:
            raise Damaged(f"torch {torch.__version__} has no op {match[1]}; import the library that has it") from None
        # Outside the dispatcher are TorchScript's built-ins, such as `aten.save`.
        if torch._C._dispatch_has_kernel(op.name()) and all(a.name != "filename" for a in op._schema.arguments):
            return text
    raise Unsafe(f"it calls {quote(text)}, which is not one of torch's tensor ops")


def _structure(text: str) -> str:
    """The pytree spec with a tuple for each class of the user's, which then need not be imported."""

    def plain(spec: Mapping[str, Any], depth: int) -> dict[str, Any]:
        if depth > MAX_NESTING:
            raise Damaged(f"it is nested more than {MAX_NESTING} levels deep")
        kind, context = spec["type"], spec["context"]
        if isinstance(context, dict) and context.get("default_factory_module", "builtins") != "builtins":
            raise Unsafe(f"its structure of arguments or results would import {quote(context)}")
        if kind in _CONTAINERS:
            context = json.dumps(json.loads(context, object_hook=refuse))
        elif kind is not None:
            kind, context = "builtins.tuple", "null"
        children = [plain(child, depth + 1) for child in spec["children_spec"]]
        return {"type": kind, "context": context, "children_spec": children}

    def refuse(record: Mapping[str, Any]) -> None:
        raise Unsafe(f"its structure of arguments or results would import {quote(record.get('fqn', record))}")

    protocol, spec = _loads(text)
    return json.dumps([protocol, plain(spec, 0)])


_TEXT = (
    *("as_string", "as_strings", "metadata", "torch_version", "fqn", "class_fqn", "field_names", "path_name"),
    *("parameter_name", "buffer_name", "tensor_constant_name", "custom_obj_name"),
)
_RULES: Mapping[str, Callable[[str], str]] = {
    **dict.fromkeys(_TEXT, str),
    "expr_str": _size,
    "guards_code": _guard,
    "target": _target,
    "as_operator": _target,
    "in_spec": _structure,
    "out_spec": _structure,
}
