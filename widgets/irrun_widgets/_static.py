"""What shows without a kernel: in a saved notebook, and in a file to share."""

from __future__ import annotations

import base64
from collections.abc import Iterable
from pathlib import Path

from irrun._files import replacing
from irrun._text import escape

from . import _bundle

# The file can neither run a script nor fetch anything, whatever a model has put into it.
_PAGE = """<!doctype html>
<html lang="en"><head><meta charset="utf-8">
<meta http-equiv="Content-Security-Policy" content="default-src 'none'; img-src data:; style-src 'unsafe-inline'">
<meta name="viewport" content="width=device-width, initial-scale=1">
<title>{title} · irrun</title>
<style>{styles}</style>
</head><body><main class="irrun irrun-shared"><h1>{title}</h1>{body}</main></body></html>
"""


def write_page(file: Path, title: str, body: str, kinds: Iterable[str]) -> None:
    page = _PAGE.format(title=escape(title), styles=_bundle.styles(kinds) + _bundle.sheet("shared"), body=body)
    with replacing(file) as output:
        output.write(page.encode(errors="backslashreplace"))


def image(svg: str, description: str) -> str:
    """An SVG as an `<img>`: an untrusted notebook, and GitHub, drop inline SVG."""
    source = f"data:image/svg+xml;base64,{base64.b64encode(svg.encode()).decode()}"
    return f'<img alt="{escape(description)}" style="max-width:100%" src="{source}">'
