"""The Python half of a Save button."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from irrun import IrrunError
from irrun._frontend import one_line


def save_into(folder: str, write: Callable[[str], str]) -> dict[str, Any]:
    """Have `write` save into a folder on the kernel's machine and say so. Gives the reply for `_assets/saving.js`."""
    if not folder.strip():
        return {"saved": False, "text": "Name a folder to save into."}
    try:
        return {"saved": True, "text": write(folder.strip())}
    except (IrrunError, ValueError, RuntimeError) as error:  # The latter two are pathlib's, for a bad name.
        return {"saved": False, "text": one_line(error).replace(", or pass overwrite=True", "")}
