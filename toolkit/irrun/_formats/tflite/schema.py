"""LiteRT's schema, and how a TFLite file spells things."""

from __future__ import annotations

import importlib
import re
from functools import cache
from typing import Any

from ..._support.errors import IrrunError, summarize

OMITTED = -1  # In place of a tensor's number.
PACKED_BITS = {"int4": 4, "uint4": 4, "int2": 2, "uint2": 2}


@cache
def schema() -> Any:
    try:
        return importlib.import_module("ai_edge_litert.schema_py_generated")
    except ImportError as error:
        advice = "Install it with `pip install ai-edge-litert`."
        raise IrrunError(f"Reading a TFLite model needs LiteRT's schema ({summarize(error)}). {advice}") from error


@cache
def members(enumeration: str) -> dict[int, str]:
    return {code: name for name, code in vars(getattr(schema(), enumeration)).items() if isinstance(code, int)}


def option_name(field: str) -> str:
    """The attribute that holds a field of an op's options."""
    return re.sub("(?=[A-Z])", "_", field).lower()
