"""Run tutorials from a fresh kernel and save their outputs: `python notebooks/refresh.py [NOTEBOOK ...]`."""

from __future__ import annotations

import base64
import re
import sys
from pathlib import Path
from typing import Any

FOLDER = Path(__file__).resolve().parent

_LOCAL = re.compile(
    r"(?<![\w./<-])/(?:home|Users|root|tmp|var|private|opt|usr|work\w*)/[^\s\"'<]*"
    r"|site-packages|Looking in indexes|Requirement already satisfied|Successfully installed"
    r"|https?://(?!www\.w3\.org/)[^\s\"'<]*"
)
_EMBEDDED_SVG = re.compile(r"data:image/svg\+xml;base64,([\w+/=]+)")


def local_details(notebook: dict[str, Any]) -> list[str]:
    """The paths, hosts and pip logs in a notebook's outputs, pictures included."""
    texts = []
    for cell in notebook["cells"]:
        for output in cell.get("outputs", ()):
            data = output.get("data", {})
            texts += [output.get("text", ""), *(str(data[kind]) for kind in data if kind != "image/png")]
    texts += [base64.b64decode(svg).decode() for text in texts for svg in _EMBEDDED_SVG.findall(text)]
    checkout = f"{FOLDER.parent}/"
    return [found for text in texts for found in _LOCAL.findall(text) + [checkout] * (checkout in text)]


def tidy(notebook: dict[str, Any]) -> str:
    """Leave only what a reader needs. Returns stderr, whose install notices and warnings differ between machines."""
    notebook["metadata"].pop("widgets", None)
    stderr = ""
    for cell in notebook["cells"]:
        if cell["cell_type"] != "code":
            continue
        kept: list[dict[str, Any]] = []
        for output in cell["outputs"]:
            if output.get("name") == "stderr":
                stderr += output["text"]
            elif "text" in output and kept and "text" in kept[-1]:
                kept[-1]["text"] += output["text"]
            elif "text" in output or output["data"]:
                kept.append(output)
        cell["outputs"] = kept
    return stderr


def refresh(path: Path) -> None:
    import nbformat  # Takes seconds, which the tests of the functions above need not pay.
    from nbclient import NotebookClient
    from nbclient.exceptions import CellExecutionError

    notebook = nbformat.read(path, as_version=4)
    resources = {"metadata": {"path": path.parent}}
    try:
        NotebookClient(notebook, record_timing=False, store_widget_state=False, resources=resources).execute()
    except CellExecutionError as error:
        sys.exit(f"{error}\n{path} is unchanged, since a cell failed.")
    sys.stderr.write(tidy(notebook))
    if found := local_details(notebook):
        sys.exit(f"{path} is unchanged, since its outputs would hold: {', '.join(sorted(set(found)))}")
    nbformat.write(notebook, path)
    print(f"Saved {path.name}, {path.stat().st_size // 1000} kB")


if __name__ == "__main__":
    for each in sys.argv[1:] or sorted(FOLDER.glob("*.ipynb")):
        refresh(Path(each))
