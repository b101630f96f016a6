"""What a saved notebook shows without a kernel."""

from __future__ import annotations

import base64
from collections.abc import Sequence
from typing import TYPE_CHECKING

from irrun._draw.text import escape

if TYPE_CHECKING:
    from irrun import Comparison, Culprit


def static_html(
    marker: str, svg: str, culprits: Sequence[Culprit], comparison: Comparison | None, notes: Sequence[str]
) -> str:
    """The graph goes in as an image: an untrusted notebook loses inline SVG. A live view hides the class `marker`."""
    image = f"data:image/svg+xml;base64,{base64.b64encode(svg.encode()).decode()}"
    parts = [
        *(f"<p>{escape(note)}</p>" for note in notes if note),
        *(culprit._repr_html_() for culprit in culprits),
        f'<div style="max-height:640px;overflow:auto"><img alt="The graph" style="max-width:100%" src="{image}"></div>',
        comparison._repr_html_() if comparison is not None else "",
    ]
    return f'<div class="{marker}">{"".join(parts)}</div>'
