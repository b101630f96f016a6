"""The notebook views of irrun, and the `%irrun` and `%%irrun` magics.

What there is to show is decided in `irrun._frontend`; here are the traits, messages, threads and HTML. A `Workspace`
holds the `Subject` that the user gave. Its services (`_judge`, `_search`, `_stepping`) work in the background and
publish what they find; the panes in `_panes/` subscribe, and each has an ES module in `_assets/` that draws it. A
`Frame` holds the panes, one `Host` widget carries their state, and `View` is that as a cell sees it.
"""

from irrun._frontend import Dump

from ._debugger import Debugger, debug, inspect, pane
from ._magic import load_ipython_extension
from ._view import View

__all__ = ["Debugger", "Dump", "View", "debug", "inspect", "load_ipython_extension", "pane"]
