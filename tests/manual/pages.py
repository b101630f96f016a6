"""The manual's pages, with their code blocks, links and anchors."""

import re
from collections import Counter
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

ROOT = Path(__file__).parents[2]
TIERS = ("default", "slow", "full")

_BLOCK = re.compile(
    r"^(?P<marks>(?:<!--.*-->\n+)*)(?P<indent> *)```(?P<language>\w*)\n(?P<code>(?s:.*?))^(?P=indent)```$", re.MULTILINE
)
_MARK = re.compile(r"not run: \S.*|tier: (?:slow|full)|output")


@dataclass(frozen=True)
class Block:
    place: str
    language: str
    code: str
    marks: tuple[str, ...]

    @property
    def runs(self):
        return not any(mark.startswith("not run") for mark in self.marks)

    @property
    def tier(self):
        return next((TIERS.index(mark.removeprefix("tier: ")) for mark in self.marks if mark.startswith("tier")), 0)

    @property
    def unknown_marks(self):
        return [mark for mark in self.marks if not _MARK.fullmatch(mark)]

    @property
    def commands(self):
        """Each shell command, with the output that a `console` block shows for it."""
        text = self.code.replace("\\\n", "")
        if self.language == "console":
            return [tuple(each.partition("\n")[::2]) for each in re.split(r"^\$ ", text, flags=re.MULTILINE)[1:]]
        return [(line, "") for line in text.splitlines() if line.strip()] if self.language in ("sh", "bash") else []

    @property
    def irrun_commands(self):
        return [each for each in self.commands if re.search(r"(^|\| *)irrun ", each[0])]

    @property
    def is_example(self):
        return self.language in ("python", "pycon", "ipython") or bool(self.irrun_commands)


@dataclass(frozen=True)
class Page:
    path: Path

    def __str__(self):
        return self.path.name

    @cached_property
    def text(self):
        return self.path.read_text(encoding="utf-8")

    @cached_property
    def prose(self):
        return _BLOCK.sub("", self.text)

    @cached_property
    def blocks(self):
        def block(match):
            line = self.text.count("\n", 0, match.start("code"))
            code = re.sub(f"^{match['indent']}", "", match["code"], flags=re.MULTILINE)
            marks = tuple(re.findall(r"<!-- *(.*?) *-->", match["marks"]))
            return Block(f"{self}:{line}", match["language"], code, marks)

        return list(map(block, _BLOCK.finditer(self.text)))

    @property
    def tiers(self):
        """Those in which it has examples. The others build on the first, so none is in a quicker tier than that."""
        found = [block.tier for block in self.blocks if block.is_example and block.runs]
        return sorted({max(tier, found[0]) for tier in found})

    @property
    def spans(self):
        """The inline code."""
        return [" ".join(span.split()) for span in re.findall(r"`([^`]+)`", self.prose)]

    @property
    def links(self):
        return links_in(self.prose)

    @property
    def anchors(self):
        """As GitHub makes them from the headings."""
        headings = [re.sub(r"\]\(.*?\)", "", each) for each in re.findall(r"^#+ (.*)", self.prose, re.MULTILINE)]
        slugs = Counter(re.sub(r"[^\w\- ]", "", heading.lower()).replace(" ", "-") for heading in headings)
        return {slug + f"-{n}" * bool(n) for slug, count in slugs.items() for n in range(count)}


def links_in(markdown):
    """The relative ones."""
    found = re.findall(r"\]\(([^)\s]+)\)", re.sub(r"`[^`]*`", "", markdown))
    return [link for link in found if not re.match(r"\w+:", link)]


PAGES = [Page(path) for path in (ROOT / "README.md", *sorted((ROOT / "docs").rglob("*.md")))]
