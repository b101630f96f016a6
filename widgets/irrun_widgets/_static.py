"""What a saved notebook shows without a kernel."""

from __future__ import annotations

import base64

from irrun._draw.text import escape


def image(svg: str, description: str) -> str:
    """An SVG as an `<img>`: an untrusted notebook, and GitHub, drop inline SVG."""
    source = f"data:image/svg+xml;base64,{base64.b64encode(svg.encode()).decode()}"
    return f'<img alt="{escape(description)}" style="max-width:100%" src="{source}">'
