"""Python expressions that the user gives as text: a breakpoint's condition, or a tensor's new value."""

from __future__ import annotations

import math
import sys
from collections.abc import Mapping
from functools import lru_cache
from types import CodeType
from typing import Any

import numpy as np

from ..._support.errors import IrrunError


@lru_cache(maxsize=64)
def compiled(expression: str) -> CodeType:
    try:
        return compile(expression.strip(), "<expression>", "eval")
    except (SyntaxError, ValueError, RecursionError, MemoryError) as error:
        raise IrrunError(f"{expression!r} is not a Python expression: {getattr(error, 'msg', error)}.") from None


def evaluate(expression: str, names: Mapping[str, Any]) -> Any:
    """The value of an expression over `names`. It also sees the variables of the notebook or script."""
    users = getattr(sys.modules.get("__main__"), "__dict__", {})
    # All are globals, since a comprehension cannot see the locals of `eval`.
    with np.errstate(all="ignore"):
        return eval(compiled(expression), {"nan": math.nan, "inf": math.inf, "math": math, "np": np, **users, **names})


def read_only(value: Any) -> Any:
    """Views that cannot be written to, since the user's code is shown the run's own arrays and weights."""
    if isinstance(value, tuple | list):
        return type(value)(map(read_only, value))
    if isinstance(value, np.ndarray):
        value = value.view()
        value.flags.writeable = False
    return value
