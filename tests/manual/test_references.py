"""Whatever the manual points at is there, and so is whatever points at the manual."""

import configparser
import json
import re
from functools import cache

import pytest

import irrun
import irrun_widgets
from irrun._cli.main import _parser
from manual.pages import PAGES, ROOT, Page, links_in

NOTEBOOKS = sorted((ROOT / "notebooks").glob("*.ipynb"))
each_page = pytest.mark.parametrize("page", PAGES, ids=str)


def broken(links, source):
    def resolves(link):
        path, _, anchor = link.partition("#")
        target = source.parent / path if path else source
        return target.exists() and (not anchor or target.suffix != ".md" or anchor in Page(target).anchors)

    return [link for link in links if not resolves(link)]


@cache
def sources():
    folders = ("toolkit", "widgets", "tests", "benchmarks", "binder", "docs")
    return [path for folder in folders for path in (ROOT / folder).rglob("*") if "__pycache__" not in path.parts]


@each_page
def test_links_and_anchors_resolve(page):
    assert broken(page.links, page.path) == []


def test_a_broken_link_is_noticed():
    links = links_in("[a](#limits) [b](#nowhere) [c](docs/absent.md) [d](docs/gpu.md#nowhere) [e](https://a.example)")
    assert broken(links, ROOT / "README.md") == ["#nowhere", "docs/absent.md", "docs/gpu.md#nowhere"]


@pytest.mark.parametrize("path", NOTEBOOKS, ids=lambda path: path.stem)
def test_a_tutorials_links_resolve(path):
    cells = json.loads(path.read_text(encoding="utf-8"))["cells"]
    prose = "\n".join("".join(cell["source"]) for cell in cells if cell["cell_type"] == "markdown")
    assert broken(links_in(prose), path) == []


def test_the_readme_leads_to_every_page_and_tutorial():
    linked = {ROOT / link.partition("#")[0] for link in PAGES[0].links}
    assert {*(ROOT / "docs").glob("*.md"), *NOTEBOOKS} - linked == set()


def test_pages_that_the_code_names_exist():
    code = [path for path in sources() if path.suffix in (".py", ".js") and path.parent.name != "manual"]
    named = {link for path in code for link in re.findall(r"\bdocs/[\w/-]+\.md(?:#[\w-]+)?", path.read_text())}
    assert named and broken(named, ROOT / "README.md") == []


@each_page
def test_names_files_and_make_targets_in_a_page_exist(page):
    targets = re.findall(r"^([\w-]+):", (ROOT / "Makefile").read_text(), re.MULTILINE)
    for text in [*page.spans, *(line for block in page.blocks for line, _ in block.commands)]:
        if name := re.match(r"(irrun|irrun_widgets)\.(?!kernels$|backends$)(\w+)", text):  # But for entry point groups.
            assert hasattr({"irrun": irrun, "irrun_widgets": irrun_widgets}[name[1]], name[2]), text
        elif target := re.match(r"make ([\w-]+)", text):
            assert target[1] in targets, text
        elif script := re.match(r"python (\w+/\S+\.py)([^#]*)", text):
            assert (ROOT / script[1]).exists(), text
            code = "".join(path.read_text() for path in (ROOT / script[1]).parent.rglob("*.py"))
            assert [
                flag for flag in re.findall(r" (--[\w-]+)", script[2]) if f'"{flag}"' not in code + '"--help"'
            ] == []
        elif re.fullmatch(r"(_[a-z]+|toolkit|widgets|tests|benchmarks)/[\w/.]*", text):
            assert any(path.as_posix().endswith(f"/{text.rstrip('/')}") for path in sources()), text


def test_the_command_lines_page_has_the_verbs_and_options_that_the_parser_has():
    page = Page(ROOT / "docs" / "command-line.md")
    verbs = _parser()._subparsers._group_actions[0].choices
    first_cells = " ".join(re.findall(r"^\| (.*?) \|", page.prose, re.MULTILINE))
    listed = set(re.findall(r"`(--?[a-z][\w-]*)", first_cells))
    options = [set(action.option_strings) for verb in verbs.values() for action in verb._actions]
    assert [each for each in options if each and not each & {*listed, "--help"}] == []
    assert listed - set().union(*options) == set()
    assert [verb for verb in verbs if f"| `{verb}` |" not in page.prose] == []


def test_the_architecture_has_the_layers_that_are_enforced():
    settings = configparser.ConfigParser()
    settings.read(ROOT / ".importlinter")
    enforced = [set(line.split(" | ")) for line in settings["importlinter:contract:toolkit"]["layers"].splitlines()]
    rows = re.findall(r"^\| (`_.*?) \|", Page(ROOT / "docs" / "architecture.md").prose, re.MULTILINE)
    shown = [set(re.findall(r"\w+", row)) for row in rows]
    packages = {path.parent.name for path in (ROOT / "toolkit" / "irrun").glob("*/__init__.py")}
    assert shown == [layer for layer in enforced if layer & packages]
