"""What shows without a kernel: in a saved notebook, and in a file to share."""

from __future__ import annotations

import base64
import html
import re
from collections.abc import Iterable
from pathlib import Path

from irrun._graph.program import Program
from irrun._search.values import integers_in
from irrun._support.files import replacing
from irrun._support.redact import redacted, rounded, without_notes
from irrun._support.text import escape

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

VERBATIM = '<pre class="irrun-verbatim">'  # It opens a text that is safe as it is, and must not change.

_PARTS = re.compile(
    rf"(?P<kept>{VERBATIM}[^<]*+|<style[^<]*+)|(?<=data:image/svg\+xml;base64,)(?P<image>[\w+/=]++)"
    r'|(?<=>)[^<]++|(?:(?<= title=")|(?<= alt=")|(?<= aria-label=")|(?<=:title="))[^"<]++'
)
_SUSPECT = re.compile(r"[/\\#=;(]|\d\d\d|\d\.\d")  # Most cells of a table have nothing to take out.
_PYTHON_COMMENT = re.compile(r"""((?:[^#"']++|"(?:[^"\\]|\\.)*+"|'(?:[^'\\]|\\.)*+')*+)#""")
_METADATA = re.compile(r"^(?:metadata|frontend_attributes|\w+\.[\w.]+)=.*", re.MULTILINE)  # In a drawing's tooltip.


class Redactor:
    """Makes HTML or SVG about some programs fit to pass on: no directories, comments, metadata or exact values."""

    def __init__(
        self, programs: Iterable[Program], *, keeps_values: bool = False, keeps_relative: bool = False
    ) -> None:
        self._keeps_relative = keeps_relative
        programs = list(programs)
        origins = {node.origin for program in programs for node in program.entry.walk() if "#" in node.origin.code}
        lines = (_PYTHON_COMMENT.match(each.code) for each in origins if each.cell or each.file.endswith(".py"))
        commented = {re.escape(found[1].rstrip()) for found in lines if found and found[1].strip()}
        self._comments = re.compile(f"({'|'.join(commented)}) *#.*") if commented else None
        given = (program._args for program in programs if not program.inputs_generated)
        self._integers = None if keeps_values else integers_in(given)

    def __call__(self, markup: str) -> str:
        return _PARTS.sub(self._part, markup)

    def _part(self, found: re.Match[str]) -> str:
        if found["image"]:
            return base64.b64encode(self(base64.b64decode(found[0]).decode()).encode()).decode()
        if found["kept"] or not _SUSPECT.search(found[0]):
            return found[0]
        text = html.unescape(found[0])
        return found[0] if (safe := self.text(text)) == text else html.escape(safe)

    def text(self, text: str) -> str:
        if self._comments and "#" in text:
            text = self._comments.sub(r"\1", text)
        text = redacted(without_notes(_METADATA.sub("", text)), keeps_relative=self._keeps_relative)
        return text if self._integers is None else rounded(text, self._integers)


def write_page(file: Path, title: str, body: str, kinds: Iterable[str]) -> None:
    page = _PAGE.format(title=escape(title), styles=_bundle.styles(kinds) + _bundle.sheet("shared"), body=body)
    with replacing(file) as output:
        output.write(page.encode(errors="backslashreplace"))


def image(svg: str, description: str) -> str:
    """An SVG as an `<img>`: an untrusted notebook, and GitHub, drop inline SVG."""
    source = f"data:image/svg+xml;base64,{base64.b64encode(svg.encode()).decode()}"
    return f'<img alt="{escape(description)}" style="max-width:100%" src="{source}">'
