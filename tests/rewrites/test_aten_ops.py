"""Each rewrite of particular PyTorch ops, as it is written out for the user, against those ops."""

import ast
import sys

import pytest

from rewrites import aten, maths, windows

SAMPLERS = maths.SAMPLERS | windows.SAMPLERS
PAIRS = aten.pairs(SAMPLERS)
EACH_ONCE = list({pair.values[1]: pair for pair in reversed(PAIRS)}.values())[::-1]  # Tracing takes long.


def over(pairs):
    return pytest.mark.parametrize(("op", "rewrite", "sampler"), pairs)


def test_no_rewrite_goes_untested():
    named = [each for each in aten.all_rewrites() if not each.function.__module__.endswith(".generic")]
    assert {op for each in named for op in each.ops} == set(SAMPLERS)
    assert {pair.values[1] for pair in EACH_ONCE} >= set(named)


def test_the_source_needs_only_torch():
    nodes = list(ast.walk(ast.parse(aten.written_source()[0])))
    names = [name.name for node in nodes if isinstance(node, ast.Import) for name in node.names]
    names += [node.module or "." for node in nodes if isinstance(node, ast.ImportFrom)]
    assert {name.partition(".")[0] for name in names} - sys.stdlib_module_names == {"torch"}


@over(PAIRS)
def test_values(op, rewrite, sampler):
    aten.check_values(op, rewrite, sampler, count=8)


@pytest.mark.slow
@over(PAIRS)
def test_gradient(op, rewrite, sampler, request):
    if "no gradient" in rewrite.caveat:
        request.applymarker(pytest.mark.xfail(reason=f"It {rewrite.caveat}.", strict=True))
    aten.check_gradient(op, rewrite, sampler)


@pytest.mark.full
@over(EACH_ONCE)
def test_more_values(op, rewrite, sampler):
    aten.check_values(op, rewrite, sampler, count=40)


@pytest.mark.full
@over(EACH_ONCE)
def test_export(op, rewrite, sampler):
    aten.check_export(op, rewrite, sampler)


@pytest.mark.full
@over(EACH_ONCE)
def test_dynamo(op, rewrite, sampler, request):
    if op.startswith("aten.as_strided"):
        request.applymarker(pytest.mark.xfail(reason="Dynamo breaks its graph to read a storage offset.", strict=True))
    aten.check_export(op, rewrite, sampler, strict=True)
