"""Errors and source locations, as the debugger words them."""

from __future__ import annotations

from IPython import get_ipython

from irrun import Origin
from irrun._errors import IrrunError, summarize


def one_line(error: Exception) -> str:
    """irrun's own errors keep all their words, since the later lines say where and what to try."""
    if not isinstance(error, IrrunError):
        return summarize(error)
    return " · ".join(line.strip() for line in str(error).splitlines() if line.strip())


def location(origin: Origin) -> str:
    """`In[3]:7` for a line of a cell, whose file is named by a hash that means nothing to the user."""
    shell = get_ipython()
    cell = shell and shell.compile.format_code_name(origin.file)
    return f"{cell[1]}:{origin.line}" if cell else origin.location
