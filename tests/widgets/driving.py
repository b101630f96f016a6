"""Drive the debugger and the magics without a browser."""

import base64
import contextlib
import re
import sys

import pytest
from IPython.core.interactiveshell import InteractiveShell
from traitlets.config import Config


def click(debugger, action, **details):
    debugger._handle_custom_msg({"action": action, **details}, [])


def click_node(debugger, name):
    click(debugger, "select", position=[node.name for node in debugger.program.entry.walk()].index(name))


def static_svg(debugger):
    html = debugger._repr_mimebundle_()[0]["text/html"]
    return base64.b64decode(re.search(r'base64,([^"]+)', html)[1]).decode()


@contextlib.contextmanager
def ipython(folder):
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(folder)
        patch.setitem(sys.modules, "__main__", sys.modules["__main__"])  # The shell replaces it.
        shell = InteractiveShell.instance(ipython_dir=str(folder), config=Config(HistoryManager={"enabled": False}))
        yield shell
        shell.cleanup()
        InteractiveShell.clear_instance()
