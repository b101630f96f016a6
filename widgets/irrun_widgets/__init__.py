"""The notebook views of irrun, and the `%irrun` and `%%irrun` magics."""

from ._debugger import debug, pane
from ._magic import load_ipython_extension

__all__ = ["debug", "load_ipython_extension", "pane"]
