"""What the tutorials show without a kernel. nbval, in the Makefile, checks that it is still true."""

import base64
import json
import re
import runpy
from pathlib import Path

import pytest

FOLDER = Path(__file__).parents[1] / "notebooks"
REFRESH = runpy.run_path(str(FOLDER / "refresh.py"))


def joined(entries):
    """The file holds each text as a list of lines."""
    texts = ("source", "text", "text/plain", "text/html", "image/svg+xml")
    return {key: "".join(value) if key in texts else value for key, value in entries.items()}


@pytest.mark.parametrize("path", sorted(FOLDER.glob("*.ipynb")), ids=lambda path: path.stem)
def test_a_tutorial_is_saved_fit_to_read(path):
    notebook = json.loads(path.read_text(), object_hook=joined)
    cells = [cell for cell in notebook["cells"] if cell["cell_type"] == "code"]
    outputs = [output for cell in cells for output in cell["outputs"]]
    shown = [output.get("data", {}) for output in outputs]
    code = "\n".join(cell["source"] for cell in cells)

    # nbval passes a cell that was never run, or is marked, without comparing it.
    assert [cell["execution_count"] for cell in cells] == list(range(1, len(cells) + 1))
    assert "NBVAL_" not in code and not any(cell["metadata"].get("tags") for cell in cells)
    assert not [output for output in outputs if output["output_type"] == "error"]
    assert any("image/svg+xml" in data or "<img" in data.get("text/html", "") for data in shown)
    assert REFRESH["local_details"](notebook) == []
    assert "widgets" not in notebook["metadata"] and path.stat().st_size < 300_000
    assert f"({path.name})" in (FOLDER / "README.md").read_text()

    # The Makefile chooses the tier by these words.
    if re.search(r"requires=|find_release\(", code):
        assert "**This notebook needs a second environment" in notebook["cells"][0]["source"]
    if "from_pretrained" in code:
        assert "**This notebook downloads" in notebook["cells"][0]["source"]

    prose = "\n".join(cell["source"] for cell in notebook["cells"] if cell["cell_type"] == "markdown")
    assert [link for link in re.findall(r"\]\(([\w./-]+)[#)]", prose) if not (FOLDER / link).exists()] == []


def holding(*outputs):
    return {"metadata": {}, "cells": [{"cell_type": "code", "outputs": list(outputs)}]}


def test_stderr_and_a_closed_progress_bar_leave_no_output():
    first, *rest = ({"name": name, "text": f"{name}\n"} for name in ("stdout", "stderr", "stdout"))
    notebook = holding(first, {"data": {}}, *rest)
    assert REFRESH["tidy"](notebook) == "stderr\n"
    assert [output["text"] for output in notebook["cells"][0]["outputs"]] == ["stdout\nstdout\n"]


@pytest.mark.parametrize("detail", ["/home/me/model.py:3", "https://mirror.example/simple", "Successfully installed"])
def test_a_local_detail_is_found_in_text_and_in_a_picture(detail):
    svg = f'<svg xmlns="http://www.w3.org/2000/svg"><title>at {detail}</title></svg>'
    picture = f'<img src="data:image/svg+xml;base64,{base64.b64encode(svg.encode()).decode()}">'
    notebook = holding({"text": detail}, {"data": {"text/html": picture}})
    assert REFRESH["local_details"](notebook) == [detail, detail]
