"""docs/coverage.md is what the engine's registries say today."""

import re
import subprocess
import sys
from importlib.metadata import version

import pytest

from manual.pages import ROOT

GENERATE = "import runpy, sys; print(runpy.run_path(sys.argv[1])['page'](), end='')"


@pytest.mark.slow
def test_the_page_is_not_stale():
    pins = re.findall(r"^(torch|onnx|jaxlib)==(\S+)", (ROOT / "constraints.txt").read_text(), re.MULTILINE)
    if others := [name for name, pinned in pins if version(name).partition("+")[0] != pinned]:
        pytest.skip(f"the page is for the pinned releases, and {', '.join(others)} is another")
    # In a process of its own, where no other test has registered a kernel or a decomposition.
    command = [sys.executable, "-c", GENERATE, str(ROOT / "docs" / "op_coverage.py")]
    fresh = subprocess.run(command, capture_output=True, text=True)
    assert fresh.returncode == 0, fresh.stderr
    assert (ROOT / "docs" / "coverage.md").read_text() == fresh.stdout, "Run `make docs`."
