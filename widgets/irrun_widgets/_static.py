"""HTML that shows without a kernel: in a saved notebook, and in a file to share."""

from __future__ import annotations

import base64
from collections.abc import Iterable

from irrun._frontend import Sides, escape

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


def page(title: str, body: str, kinds: Iterable[str]) -> str:
    """The file to share, with the styles of those kinds of pane."""
    return _PAGE.format(title=escape(title), styles=_bundle.styles(kinds) + _bundle.sheet("shared"), body=body)


def image(svg: str, description: str) -> str:
    """An SVG as an `<img>`: an untrusted notebook, and GitHub, drop inline SVG."""
    source = f"data:image/svg+xml;base64,{base64.b64encode(svg.encode()).decode()}"
    return f'<img alt="{escape(description)}" style="max-width:100%" src="{source}">'


def changes_html(sides: Sides, most: int | None) -> str:
    sentences = sides.graphs.sentences
    shown = sentences[:most]
    more = [f"and {len(sentences) - len(shown):,} more"] * (len(shown) < len(sentences))
    return f"<ul>{''.join(f'<li>{escape(each)}</li>' for each in (*shown, *more))}</ul>"


def graphs_html(sides: Sides) -> str:
    errors = "".join(f"<p>{escape(side.error)}</p>" for side in sides.graphs.sides if side.error)
    return errors + before_and_after(*sides.graphs.svgs())


def before_and_after(before: str, after: str) -> str:
    """Two SVGs side by side. An empty one is left out."""
    drawn = [(name, svg) for name, svg in (("before", before), ("after", after)) if svg]
    heads = "".join(f'<th style="text-align:left">{name.title()}</th>' for name, _ in drawn)
    cells = "".join(f'<td style="vertical-align:top">{image(svg, name)}</td>' for name, svg in drawn)
    return f"<table><tr>{heads}</tr><tr>{cells}</tr></table>"
