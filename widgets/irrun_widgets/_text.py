"""Errors, as the debugger words them."""

from __future__ import annotations

from irrun._support.errors import IrrunError, summarize


def one_line(error: Exception) -> str:
    """irrun's own errors keep all their words, since the later lines say where and what to try."""
    if not isinstance(error, IrrunError):
        return summarize(error)
    return " · ".join(line.strip() for line in str(error).splitlines() if line.strip())
