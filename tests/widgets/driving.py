"""Drive the debugger and the magics without a browser."""

import base64
import contextlib
import re
import sys
import time

import pytest
from IPython.core.interactiveshell import InteractiveShell
from traitlets.config import Config


def call(view, kind, method, **args):
    """As the browser does. It returns when the engine and the graph have caught up."""
    pane = view._frame if kind == "workspace" else view._frame.panes[kind]
    view._handle_custom_msg({"pane": pane.id, "method": method, "args": args, "gesture": True}, [])
    state(view, kind)


def state(view, kind):
    for lane in ("engine", "graph"):
        view._workspace.wait(lane)
    return (view._frame if kind == "workspace" else view._frame.panes[kind]).state


def current(debugger):
    return state(debugger, "stepper")["op"]


def move(debugger, *moves):
    for each in moves:
        call(debugger, "stepper", "move", move=each)


def click_node(debugger, name):
    call(debugger, "graph", "select_op", position=debugger._workspace.positions[name])


def eventually(condition):
    deadline = time.monotonic() + 120
    while not condition():
        assert time.monotonic() < deadline, "It did not come about in two minutes."
        time.sleep(0.05)


def static_svg(debugger):
    html = debugger._repr_mimebundle_()[0]["text/html"]
    return base64.b64decode(re.search(r'alt="The graph"[^>]*base64,([^"]+)', html)[1]).decode()


@contextlib.contextmanager
def ipython(folder):
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(folder)
        patch.setitem(sys.modules, "__main__", sys.modules["__main__"])  # The shell replaces it.
        shell = InteractiveShell.instance(ipython_dir=str(folder), config=Config(HistoryManager={"enabled": False}))
        yield shell
        shell.cleanup()
        InteractiveShell.clear_instance()
