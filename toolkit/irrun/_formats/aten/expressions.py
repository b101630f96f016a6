"""The two kinds of Python text that an exported program holds: symbolic sizes, and guards on its inputs' sizes.

Torch passes both to `eval`. The allow-lists here admit arithmetic and nothing else.
"""

from __future__ import annotations

import ast
import math
import operator
import re
from collections.abc import Mapping
from typing import Any

import torch

_SYMBOL = re.compile(r"[a-z]{1,3}[0-9]{1,6}")
_DECIMAL = re.compile(r"[-+]?(inf|nan|[0-9.]{1,40}(e[-+]?[0-9]{1,3})?)")
_POWERS = {"Pow", "PowByNatural", "FloatPow", "LShift", "RShift"}
_FUNCTIONS = {
    *("Integer", "Rational", "Add", "Mul", "Max", "Min", "Abs", "floor", "ceiling", "Piecewise", "ExprCondPair"),
    *("Equality", "Unequality", "GreaterThan", "StrictGreaterThan", "LessThan", "StrictLessThan", "And", "Or", "Not"),
    *("FloorDiv", "CleanDiv", "CeilDiv", "Mod", "PythonMod", "ModularIndexing", "FloatTrueDiv", "IntTrueDiv", "Where"),
    *("CeilToInt", "FloorToInt", "TruncToInt", "TruncToFloat", "RoundToInt", "RoundDecimal", "ToFloat", "Identity"),
    *("Eq", "Ne", "IsNonOverlappingAndDenseIndicator", "OpaqueUnaryFn_sqrt", "OpaqueUnaryFn_log2"),
    *("BitwiseFn_bitwise_and", "BitwiseFn_bitwise_or", "BitwiseFn_bitwise_xor"),
}
_MAX_BITS = 2**18
_MAX_LENGTH = 100_000

_GUARD_OPERATORS: Mapping[type, Any] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.Div: operator.truediv,
    ast.FloorDiv: operator.floordiv,
    ast.Mod: operator.mod,
    ast.BitAnd: operator.and_,
    ast.BitOr: operator.or_,
    ast.Eq: operator.eq,
    ast.NotEq: operator.ne,
    ast.Lt: operator.lt,
    ast.LtE: operator.le,
    ast.Gt: operator.gt,
    ast.GtE: operator.ge,
    ast.USub: operator.neg,
    ast.Not: operator.not_,
    ast.BitXor: operator.xor,
    ast.Pow: math.pow,  # It overflows at once, where an integer power would fill the memory.
}
_GUARD_FUNCTIONS: Mapping[str, Any] = {
    "max": max,
    "min": min,
    "abs": abs,
    "round": round,
    "int": int,
    "float": float,
    "torch.sym_float": float,
    "math.floor": math.floor,
    "math.ceil": math.ceil,
    "math.trunc": math.trunc,
    "math.sqrt": math.sqrt,
    "torch._sym_sqrt": math.sqrt,
    "torch.sym_max": torch.sym_max,
    "torch.sym_min": torch.sym_min,
}
_TENSOR_METHODS = ("size", "stride", "storage_offset")


def is_size_expression(text: str) -> bool:
    """Whether `sympy.sympify(text)` only builds an expression, and one of modest size."""
    try:
        return _bits(_parse(text)) <= _MAX_BITS
    except (ValueError, OverflowError, RecursionError):
        return False


def is_guard(text: str) -> bool:
    """Whether `text` is arithmetic on the sizes of the arguments, which it calls `L`."""
    try:
        return _is_arithmetic(_parse(text))
    except (ValueError, RecursionError):
        return False


def guard_fails(text: str, arguments: Mapping[str, Any]) -> bool:
    """Whether the guard is false of `arguments`, in which a tuple of sizes stands for each tensor.

    A guard that needs more than sizes is not held against them.
    """
    try:
        return is_guard(text) and not _evaluate(_parse(text), arguments)
    except (LookupError, TypeError, ValueError, ArithmeticError):
        return False


def size_of(text: str, symbols: Mapping[str, int]) -> Any:
    """The value of a printed size, or list of sizes. Raises ValueError for anything but arithmetic on `symbols`."""
    numbers = re.sub(r"\b(s\d+|Max|Min)\b", lambda name: str(symbols.get(name[0], name[0].lower())), text)
    tree = _parse(numbers)
    items = tree.elts if isinstance(tree, ast.List) else [tree]
    if not all(map(_is_arithmetic, items)):
        raise ValueError(text)
    try:
        sizes = [int(_evaluate(each, {})) for each in items]
    except (LookupError, ArithmeticError) as error:
        raise ValueError(text) from error
    return sizes if isinstance(tree, ast.List) else sizes[0]


def _parse(text: str) -> ast.expr:
    # Sympy tokenizes the text in its own way, so comments and line breaks could mean something else to it.
    if len(text) > _MAX_LENGTH or "#" in text or not text.isprintable():
        raise ValueError(text)
    try:
        return ast.parse(text, mode="eval").body
    except (SyntaxError, MemoryError) as error:
        raise ValueError(text) from error


def _bits(node: ast.expr) -> float:
    """A bound on the length of the expression's value. Raises ValueError for anything but arithmetic."""
    match node:
        case ast.Constant(int(number)):
            return number.bit_length() + 1
        case ast.Name(name) if name in ("true", "false", "oo", "int_oo") or _SYMBOL.fullmatch(name):
            return 64
        case ast.UnaryOp(ast.USub(), operand):
            return _bits(operand)
        case ast.Call(ast.Name(name), [ast.Constant(str(text))], options) if all(map(_is_option, options)):
            if (name == "Symbol" and _SYMBOL.fullmatch(text)) or (name == "Float" and _DECIMAL.fullmatch(text)):
                return 64
        case ast.Call(ast.Name(name), [base, exponent], []) if name in _POWERS:
            return _bits(base) * _magnitude(exponent)
        case ast.Call(ast.Name(name), operands, []) if name in _FUNCTIONS:
            return sum(map(_bits, operands))
    raise ValueError


def _is_option(option: ast.keyword) -> bool:
    value = option.value
    return bool(option.arg) and isinstance(value, ast.Constant) and value.value in range(65)


def _magnitude(exponent: ast.expr) -> float:
    bits = _bits(exponent)
    match exponent:
        case ast.Call(ast.Name("Symbol")):  # Such a power stays symbolic.
            return 64
        case ast.Call(ast.Name("Float"), [ast.Constant(str(text))]):
            return max(abs(float(text)), 1)
    return 2.0**bits


def _is_arithmetic(node: ast.expr) -> bool:
    match node:
        case ast.Constant(int() | float()):
            return True
        case ast.BinOp(left, op, right):
            return type(op) in _GUARD_OPERATORS and _is_arithmetic(left) and _is_arithmetic(right)
        case ast.UnaryOp(op, operand):
            return type(op) in _GUARD_OPERATORS and _is_arithmetic(operand)
        case ast.Compare(left, ops, rest):
            return all(type(op) in _GUARD_OPERATORS for op in ops) and all(map(_is_arithmetic, (left, *rest)))
        case ast.BoolOp(_, operands):
            return all(map(_is_arithmetic, operands))
        case ast.IfExp(test, body, other):
            return all(map(_is_arithmetic, (test, body, other)))
        case ast.Call(function, operands, []) if ast.unparse(function) in _GUARD_FUNCTIONS:
            return all(map(_is_arithmetic, operands))
    return _is_argument(node)


def _is_argument(node: ast.expr) -> bool:
    match node:
        case ast.Subscript(owner, ast.Constant()):
            return _is_argument(owner)
        case ast.Attribute(owner, name):
            return not name.startswith("_") and _is_argument(owner)
        case ast.Call(ast.Attribute(owner, name), [], []):
            return name in _TENSOR_METHODS and _is_argument(owner)
    return isinstance(node, ast.Name) and node.id == "L"


def _evaluate(node: ast.expr, arguments: Mapping[str, Any]) -> Any:
    def number(operand: ast.expr) -> Any:
        if not isinstance(value := _evaluate(operand, arguments), int | float):
            raise TypeError
        return value

    match node:
        case ast.Constant(value):
            return value
        case ast.Name():
            return arguments
        case ast.Subscript(owner, ast.Constant(key)):
            return _evaluate(owner, arguments)[key]
        case ast.Call(ast.Attribute(owner, "size")):
            return _evaluate(owner, arguments)
        case ast.Call(function, operands):
            return _GUARD_FUNCTIONS[ast.unparse(function)](*map(number, operands))
        case ast.BinOp(left, op, right) | ast.Compare(left, [op], [right]):
            return _GUARD_OPERATORS[type(op)](number(left), number(right))
        case ast.UnaryOp(op, operand):
            return _GUARD_OPERATORS[type(op)](number(operand))
        case ast.BoolOp(op, operands):
            return (all if isinstance(op, ast.And) else any)(map(number, operands))
        case ast.IfExp(test, body, other):
            return number(body if number(test) else other)
    raise LookupError
