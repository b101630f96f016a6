"""The notebook views of irrun, and the `%irrun` and `%%irrun` magics."""

from ._debugger import debug, pane
from ._inspect import inspect
from ._magic import load_ipython_extension

__all__ = ["debug", "inspect", "load_ipython_extension", "pane"]
