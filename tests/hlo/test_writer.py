import random
from dataclasses import replace

import ml_dtypes
import numpy as np
import pytest

import irrun
from hlo import oracle
from hlo.samples import BOUNDED, LOOP, module
from irrun._formats.hlo.literals import spell_literal
from irrun._formats.hlo.shapes import spell
from irrun._graph.cutting import Cut
from irrun._graph.program import arguments_of, format_of
from irrun._graph.types import type_of
from irrun._search.scope import Scope

pytest.importorskip("jaxlib")


def assert_written_faithfully(program):
    """Through XLA's parser and printer, so that it is XLA's reading of our text that runs."""
    reprinted = irrun.load(oracle.printed(oracle.parse(program.to_text())))
    assert reprinted.problems == []
    oracle.assert_same(irrun.run(reprinted, arguments_of(program)).outputs, irrun.run(program).outputs)


def cut_to(cutter, *names, **options):
    keep = frozenset(position for position, node in enumerate(cutter.nodes) if node.name in names)
    return cutter.apply(Cut(keep, **options), ())


@pytest.mark.parametrize("text", [LOOP, BOUNDED], ids=["loop", "bounded"])
def test_random_cuts_are_valid_and_mean_the_same(text):
    cutter, rng = oracle.cutter_of(irrun.load(text)), random.Random(0)
    for _ in range(50):
        keep = rng.sample(ops := sorted(cutter.whole.keep), rng.randint(1, len(ops)))
        program = cutter.apply(cutter.closed(Cut(frozenset(keep), static=rng.random() < 0.3)), ())
        assert program.entry.outputs
        assert_written_faithfully(program)


def test_a_cut_keeps_the_users_lines_and_only_the_computations_that_it_needs():
    program = cut_to(oracle.cutter_of(irrun.load(LOOP)), "scaled", "first", "last", "grown")
    text = program.to_text()
    for line in LOOP.splitlines():
        if line.startswith(("  %scaled =", "  %last =", "  %twice =", "  %x =")):
            assert line in text.splitlines()
    assert not any(word in text for word in ("%best", "%fused", "input_output_alias"))
    oracle.assert_same(oracle.run_on_xla(text, arguments_of(program)), irrun.run(program).outputs, 1e-6)


def test_a_bitcast_keeps_its_meaning_when_its_operand_is_bypassed():
    cutter = oracle.cutter_of(irrun.load(LOOP))
    copy = cutter.program.entry.producers["columns"]
    program = cut_to(cutter, "wave", "flat", bypassed=frozenset({(copy, 0)}), hidden=frozenset({"wave"}))
    assert_written_faithfully(program)
    oracle.assert_same(irrun.run(program).outputs, [irrun.run(LOOP)["flat"]])


def test_a_region_becomes_the_entry():
    scope = Scope(irrun.load(LOOP))
    for name in ("last", "wave"):
        position = scope.program.entry.producers[name]
        for _, inner in zip(scope.nodes[position].regions, scope.inside(position), strict=True):
            assert_written_faithfully(inner.program)


def test_some_of_the_roots_results():
    program = irrun.load(LOOP)
    assert_written_faithfully(replace(program, entry=replace(program.entry, outputs=program.entry.outputs[:0:-1])))


@pytest.mark.filterwarnings("ignore:The values of c")
def test_a_compiler_gets_the_stand_ins_that_a_run_uses():
    text = module("c = f32[3,4] constant({...})", "ROOT n = f32[3,4] negate(c)")
    program = irrun.load(text)
    assert (program.missing, program.to_text()) == (["c"], text)
    oracle.assert_same(oracle.run_on_xla(format_of(program).for_compiler(program).decode()), irrun.run(program).outputs)


@pytest.mark.parametrize("dtype", ["float32", "float64", "float16", "complex64", "int64", "uint64", ml_dtypes.bfloat16])
def test_a_written_literal_is_exact(dtype):
    array = np.frombuffer(np.random.default_rng(0).bytes(240 * np.dtype(dtype).itemsize), dtype).reshape(4, 60)
    text = module(f"c = {spell(type_of(array))} constant({spell_literal(array)})")
    oracle.assert_same(irrun.run(text).outputs, [array])
    oracle.assert_same(irrun.run(oracle.printed(oracle.parse(text))).outputs, [array])
