"""Make a view's HTML fit to pass on, and save it."""

from __future__ import annotations

import base64
import html
import os
import re
from pathlib import Path

from .._graph.program import held_arguments
from .._search.values import integers_in
from .._support.files import replacing
from .._support.overwriting import saving
from .._support.redact import redacted, rounded, without_notes
from .._support.text import escape
from .subject import Subject

_VERBATIM = '<pre class="irrun-verbatim">'
_PARTS = re.compile(
    rf"(?P<kept>{_VERBATIM}[^<]*+|<style[^<]*+)|(?<=data:image/svg\+xml;base64,)(?P<image>[\w+/=]++)"
    r'|(?<=>)[^<]++|(?:(?<= title=")|(?<= alt=")|(?<= aria-label=")|(?<=:title="))[^"<]++'
)
_SUSPECT = re.compile(r"[/\\#=;(]|\d\d\d|\d\.\d")  # Most cells of a table have nothing to take out.
_PYTHON_COMMENT = re.compile(r"""((?:[^#"']++|"(?:[^"\\]|\\.)*+"|'(?:[^'\\]|\\.)*+')*+)#""")
_METADATA = re.compile(r"^(?:metadata|frontend_attributes|\w+\.[\w.]+)=.*", re.MULTILINE)  # In a drawing's tooltip.


class Redactor:
    """Takes directories, comments, metadata and exact values out of HTML or SVG about a subject.

    A tensor that the user has put on display keeps its values, and a triage's cases keep their names in the suite.
    """

    def __init__(self, subject: Subject) -> None:
        self._keeps_relative = subject.kind == "Triage"
        programs = [subject.program] if subject.program else []
        if subject.kind == "WorkAround":
            programs = [subject.result.original]
        origins = {node.origin for program in programs for node in program.entry.walk() if "#" in node.origin.code}
        lines = (_PYTHON_COMMENT.match(each.code) for each in origins if each.cell or each.file.endswith(".py"))
        commented = {re.escape(found[1].rstrip()) for found in lines if found and found[1].strip()}
        self._comments = re.compile(f"({'|'.join(commented)}) *#.*") if commented else None
        given = (held_arguments(program) for program in programs if not program.inputs_generated)
        self._integers = None if subject.kind == "Inspection" else integers_in(given)

    @staticmethod
    def verbatim(text: str) -> str:
        """A block of HTML that a redactor leaves alone, for a text that is safe as it is and must not change."""
        return f"{_VERBATIM}{escape(text)}</pre>"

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


def save_page(path: str | os.PathLike[str], page: str, *, overwrite: bool) -> Path:
    """Write an HTML file, and return its path. Without `overwrite`, it replaces only a page that was saved so."""
    with saving(path, "page", overwrite) as file, replacing(file) as output:
        output.write(page.encode(errors="backslashreplace"))
    return file
