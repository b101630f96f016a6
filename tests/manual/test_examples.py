"""The manual's examples do what they say. docs/developing.md explains the marks."""

import ast
import inspect
import re
import shlex
import subprocess
import sys

import pytest
from IPython.core.inputtransformer2 import TransformerManager

import irrun
import irrun_widgets
from irrun._cli.main import _parser, _split
from manual import examples
from manual.pages import PAGES, ROOT, TIERS, Page

MODULES = {"irrun": irrun, "irrun_widgets": irrun_widgets}
EXAMPLES = [block for page in PAGES for block in page.blocks if block.is_example]
RUNS = [
    pytest.param(page, tier, id=f"{page}-{TIERS[tier]}", marks=[getattr(pytest.mark, TIERS[tier])] if tier else [])
    for page in PAGES
    for tier in page.tiers
]


@pytest.mark.parametrize("page, tier", RUNS)
def test_a_page_runs(page, tier, tmp_path):
    if any("register" in block.code for block in page.blocks):  # That would outlast the test.
        command = [sys.executable, examples.__file__, str(page.path), TIERS[tier]]
        done = subprocess.run(command, capture_output=True, text=True)
        assert done.returncode == 0, done.stderr
    else:
        examples.run_page(page, tier, tmp_path)
    if str(page) == "README.md" and page.path.parent == ROOT:
        assert {"repro.py", "report.md", "program.pt2", "inputs.npz"} <= {path.name for path in tmp_path.glob("bug/*")}


@pytest.mark.parametrize("block", EXAMPLES, ids=lambda block: block.place)
def test_an_example_is_well_formed_even_if_this_tier_does_not_run_it(block):
    for line, _ in block.irrun_commands:
        words = shlex.split(re.split(r"(?:^|\| *)irrun ", line)[1].partition(" > ")[0], comments=True)
        _parser().parse_args(_split(words)[0])
    if block.language == "python":
        for node in ast.walk(ast.parse(TransformerManager().transform_cell(block.code))):
            if isinstance(node, ast.Call) and (called := public(node.func)):
                keywords = {each.arg: None for each in node.keywords if each.arg}
                inspect.signature(called).bind_partial(*node.args, **keywords)


def public(node):
    is_ours = isinstance(node, ast.Attribute) and isinstance(node.value, ast.Name) and node.value.id in MODULES
    return getattr(MODULES[node.value.id], node.attr) if is_ours else None


def test_few_examples_are_not_run():
    assert [mark for page in PAGES for block in page.blocks for mark in block.unknown_marks] == []
    assert sum(not block.runs for block in EXAMPLES) <= len(EXAMPLES) / 10


def test_no_example_hides_in_a_block_without_a_language():
    assert [block.place for page in PAGES for block in page.blocks if not block.language] == []


def test_the_kernel_that_the_architecture_quotes_is_real():
    (block,) = Page(ROOT / "docs" / "architecture.md").blocks
    assert any(block.code in path.read_text() for path in (ROOT / "toolkit").rglob("aten/kernels/*.py"))


@pytest.mark.parametrize(
    "text, complaint",
    [
        ("```python\nprint(1 + 1)  # 3\n```\n", "does not print '3'"),
        ("```python\nprint(2)  # 1\nprint(1)  # 2\n```\n", "does not print '2'"),
        ("```python\nx = 1\n```\n\n```python\nprint(x)\n```\n\n<!-- output -->\n```text\n2\n```\n", "It prints:\n1"),
        ("```pycon\n>>> 1 + 1\n3\n```\n", "Expected:"),
        ("```sh\nirrun show absent.mlir\n```\n", "exits 2"),
        ("```sh\nirrun show model.mlir  # exits 1\n```\n", "exits 0"),
        ("```console\n$ irrun show model.mlir\nonnx main...\n```\n", "prints:\nstablehlo main"),
        ("```python\n%load_ext irrun\n%irrun absent.mlir\n```\n", "absent"),
    ],
)
def test_a_false_example_fails(text, complaint, tmp_path):
    (tmp_path / "page.md").write_text(text)
    with pytest.raises(Exception, match=complaint):
        examples.run_page(Page(tmp_path / "page.md"), 0, tmp_path)
