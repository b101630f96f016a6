"""How progress shows in a log, in a terminal and in a notebook."""

import json
import os
import pty
import subprocess
import sys
import termios

import pytest

SEARCH = """
import irrun
text = '''func.func @main(%x: tensor<2xf32>) -> tensor<2xf32> {
  %0 = stablehlo.abs %x : tensor<2xf32>
  %1 = stablehlo.sine %0 : tensor<2xf32>
  return %1 : tensor<2xf32>
}'''
tool = irrun.backend("command", argv=["sh", "-c", '! grep sine "$0"', "{program}"])
culprit = next(irrun.find_culprits(text, backend=tool))
"""
FOUND = "irrun: Found stablehlo.sine (stage compile)."


def test_a_log_gets_a_line_for_each_change_and_the_process_is_left_as_it_was():
    after = "import multiprocessing; multiprocessing.set_start_method('spawn')"
    done = subprocess.run([sys.executable, "-c", SEARCH + after], capture_output=True, check=True)
    first, *middle, last = done.stderr.decode().splitlines()
    assert first.startswith("irrun: Trying the whole program") and last.startswith(FOUND)
    assert b"\r" not in done.stderr and not done.stdout
    assert len({line.partition("[")[0] for line in middle}) == len(middle)


def test_a_terminal_gets_one_line_that_fits_and_then_the_finding():
    ours, theirs = pty.openpty()
    termios.tcsetwinsize(theirs, (24, 40))
    with subprocess.Popen([sys.executable, "-c", SEARCH], stderr=theirs) as process, open(ours, "rb", 0) as terminal:
        shown = b""
        while FOUND.encode() not in shown:
            shown += terminal.read(4096)
        assert process.wait() == 0
    os.close(theirs)
    *states, last = shown.decode().rstrip().split("\r")
    assert last.startswith(FOUND) and "\n" not in "".join(states)
    assert any("Trying the whole" in state for state in states) and max(map(len, states)) <= 40


@pytest.mark.slow
def test_a_saved_notebook_keeps_only_the_finding():
    import nbformat
    from nbclient import NotebookClient

    notebook = nbformat.v4.new_notebook(cells=[nbformat.v4.new_code_cell(SEARCH)])
    NotebookClient(notebook).execute()
    (output,) = (each for each in notebook.cells[0].outputs if each.get("data") != {})
    assert output.name == "stdout" and output.text.startswith(FOUND) and output.text.count("\n") == 1
    assert "down\u2007to" in json.dumps(notebook.metadata.widgets, ensure_ascii=False)  # It was shown meanwhile.
