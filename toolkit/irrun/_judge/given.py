"""The tolerances that a user gives."""

from __future__ import annotations

from typing import Any

from .._support.errors import IrrunError
from .tolerance import Tolerance


def checked(rtol: Any, atol: Any) -> Tolerance:
    for name, number in (("rtol", rtol), ("atol", atol)):
        if number is not None and (isinstance(number, str | bool) or not hasattr(number, "real") or not number >= 0):
            raise IrrunError(f"{name} is a number of at least 0, not {number!r}.")
    return Tolerance(rtol, atol)
