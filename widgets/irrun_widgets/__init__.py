"""The notebook views of irrun, and the `%irrun` and `%%irrun` magics.

`_opening` makes a `Workspace` of whatever the user gave. Its services (`_judge`, `_search`, `_stepping`) work in the
background and publish what they find; the panes in `_panes/` subscribe, and each has an ES module in `_assets/` that
draws it. A `Frame` holds the panes, one `Host` widget carries their state, and `View` is that as a cell sees it.
"""

from ._debugger import Debugger, debug, pane
from ._dumps import Dump
from ._inspect import inspect
from ._magic import load_ipython_extension
from ._view import View

__all__ = ["Debugger", "Dump", "View", "debug", "inspect", "load_ipython_extension", "pane"]
