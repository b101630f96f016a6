"""What the kernel can tell of the cell that is running."""

from __future__ import annotations

from typing import Any

from IPython import get_ipython


def in_notebook() -> bool:
    return hasattr(get_ipython(), "kernel")


def is_unattended() -> bool:
    """As under nbconvert or papermill, which take no input, and keep no output that comes after the last cell."""
    return _request().get("content", {}).get("allow_stdin") is False


def cell_and_run() -> tuple[str, str]:
    """The cell's id, if the front end gives one, and an id of this execution of it."""
    request = _request()
    return str(request.get("metadata", {}).get("cellId") or ""), request.get("header", {}).get("msg_id", "")


def _request() -> dict[str, Any]:
    return getattr(get_ipython(), "parent_header", None) or {}
