"""Each equivalence against the op itself, in StableHLO and in HLO, and what it writes against XLA."""

import zlib
from collections import Counter

import numpy as np
import pytest

import irrun
from hlo import oracle
from irrun._dialects.hlo.rewrites.language import HLO
from irrun._dialects.rewrites import rewrites_of
from irrun._dialects.stablehlo.rewrites.equivalence import EQUIVALENCES
from irrun._dialects.stablehlo.rewrites.generic import without_elements
from irrun._dialects.stablehlo.rewrites.mlir import MLIR
from irrun._graph.program import format_of
from irrun._graph.types import finfo, is_inexact
from irrun._search.scope import Scope
from irrun._verbs.work_around.sites import replacement, sites_in
from rewrites.stablehlo_cases import CASES, Case, Draw, one_op

LANGUAGES = {"stablehlo": MLIR, "hlo": HLO}
GENERIC = [each for each in EQUIVALENCES if "*" in each.names and each.formula is not without_elements]
NAMED = [name for name in CASES if any(name in each.names for each in EQUIVALENCES)]
EMPTY = np.zeros((0, 3), np.float32)


def parsed(text):
    from jax.interpreters import mlir
    from jaxlib.mlir import ir

    return ir.Module.parse(text, mlir.make_ir_context())


def in_hlo(text):
    """None where XLA has no such program."""
    from jaxlib import _jax

    try:
        return oracle.printed(_jax.mlir.mlir_module_to_xla_computation(text).get_hlo_module())
    except _jax.JaxRuntimeError:
        return None


def equivalence_of(rewrite):
    return rewrite.function.args[0]


def patched_programs(name, case, is_wanted, languages=tuple(LANGUAGES)):
    """Each program with each rewrite of its ops of that name, as a compiler would be given it."""
    texts = {"hlo": case.text} if case.text.startswith("HloModule") else {"stablehlo": case.text}
    if "hlo" in languages and "hlo" not in texts and (text := in_hlo(case.text)):
        texts["hlo"] = text
    for language, text in texts.items():
        program = irrun.load(text, case.args)
        assert not program.problems
        nodes = [node for node in program.entry.walk() if LANGUAGES[language].restated(node)[0] == name]
        for site in list(sites_in(Scope(program), nodes).values())[:1]:
            for rewrite in rewrites_of(site.node.op):
                if is_wanted(equivalence_of(rewrite), language) and (new := replacement(site, rewrite)):
                    patched = format_of(program).spliced(program, {site.node.name: new})
                    yield program, rewrite, format_of(patched).read_back(patched)


def assert_close(actual, expected, case, rewrite):
    for ours, right in zip(oracle.leaves(actual), oracle.leaves(expected), strict=True):
        assert (ours.dtype, ours.shape) == (right.dtype, right.shape)
        if not is_inexact(right.dtype):
            np.testing.assert_array_equal(ours, right)
            continue
        limits = finfo(right.dtype)
        unit, floor = case.ulps * float(limits.eps), case.ulps * float(limits.tiny)
        if rewrite.lossy:
            unit, floor = max(unit, 1e-4), max(floor, 1e-36)
        with np.errstate(all="ignore"):
            ours, right = ours.astype(complex), right.astype(complex)
            if case.is_summed or (rewrite.lossy and "single" in rewrite.title):
                sizes = [abs(each.astype(complex)) for each in (right, *case.args) if is_inexact(each.dtype)]
                floor = unit * max(size[np.isfinite(size)].max(initial=0) for size in sizes)
            is_finite = np.isfinite(right)
            np.testing.assert_allclose(ours[is_finite], right[is_finite], unit, floor)
        for part in (np.real, np.imag):
            np.testing.assert_array_equal(part(ours[~is_finite]), part(right[~is_finite]))
        if not unit:
            is_number = ~np.isnan(right)
            np.testing.assert_array_equal(np.signbit(ours.real[is_number]), np.signbit(right.real[is_number]))


def on_engine(program, case):
    assert not program.problems
    (parsed if program.format == "stablehlo" else oracle.parse)(program.to_text())
    return irrun.run(program, case.args).outputs


def on_xla(program, case):
    import jax

    with jax.enable_x64():
        if program.format == "hlo":
            return oracle.run_on_xla(program.to_text(), case.args)
        results = oracle.compiled(program.to_text()).execute([jax.device_put(each) for each in case.args])
        return list(map(np.asarray, results))


def tried(name, equivalences, times, draws, run=on_engine, languages=tuple(LANGUAGES), may_be_wild=True):
    """How often each was tried in each language. Only those that say that they are exact meet wild values."""
    counts = Counter()
    for seed in range(draws):
        is_wild = may_be_wild and seed % 2 == 0

        def is_wanted(equivalence, language, is_wild=is_wild):
            is_exact = not (equivalence.facts.get("caveat") or equivalence.facts.get("lossy"))
            return equivalence in equivalences and counts[equivalence, language] < times and (is_exact or not is_wild)

        wanted = [language for language in languages if any(is_wanted(each, language) for each in equivalences)]
        if not wanted:
            continue
        case = CASES[name](Draw([zlib.crc32(name.encode()), seed], is_wild))
        for program, rewrite, patched in patched_programs(name, case, is_wanted, wanted):
            counts[equivalence_of(rewrite), program.format] += 1
            try:
                assert_close(run(patched, case), irrun.run(program).outputs, case, rewrite)
            except Exception as error:
                error.add_note(f"{name} {rewrite.title}, seed {seed}:\n{program.to_text()}")
                raise
    return counts


def own_equivalences(name):
    return [each for each in EQUIVALENCES if name in each.names]


def languages_with(name):
    """XLA's translation to HLO lowers most of CHLO, and encodes no op as a custom call."""
    is_lowered = name.startswith("custom_call.mhlo") or name in (
        "sinh",
        "cosh",
        "asinh",
        "acosh",
        "atanh",
        "asin",
        "acos",
    )
    if name == "custom_call.TopK":
        return ("hlo",)
    return ("stablehlo", "hlo") if HLO.ops_named(name) and not is_lowered else ("stablehlo",)


def test_every_op_that_has_a_rewrite_has_cases():
    assert {name for each in EQUIVALENCES for name in each.names} - {"*"} <= set(CASES)


@pytest.mark.parametrize("name", NAMED)
@pytest.mark.parametrize("times", [2, pytest.param(16, marks=pytest.mark.full)])
def test_a_rewrite_computes_what_its_op_does(name, times):
    counts = tried(name, own_equivalences(name), times, 20 + 3 * times, languages=languages_with(name))
    assert not [each.title for each in own_equivalences(name) if not counts[each, languages_with(name)[0]]]


@pytest.mark.parametrize("equivalence", GENERIC, ids=lambda each: each.title)
@pytest.mark.parametrize("times", [1, pytest.param(4, marks=pytest.mark.full)])
def test_a_rewrite_of_any_op_computes_what_the_op_does(equivalence, times):
    names = ["divide", "compare", "pad", "scatter", "reduce", "sort", "dot_general"] if times == 1 else CASES
    counts = sum(
        (tried(name, [equivalence], times, 6 * times, languages=languages_with(name)) for name in names), Counter()
    )
    assert counts[equivalence, "stablehlo"] and counts[equivalence, "hlo"]


@pytest.mark.parametrize(
    "text",
    [
        one_op("stablehlo.divide", [EMPTY, EMPTY], ["tensor<0x3xf32>"]),
        "HloModule m\nENTRY e {\na = f32[0,3] parameter(0)\nb = f32[0,3] parameter(1)\n"
        "ROOT c = f32[0,3] divide(a, b)\n}",
    ],
    ids=list(LANGUAGES),
)
def test_an_op_with_empty_results_is_left_out(text):
    case = Case(text, [EMPTY, EMPTY])
    ((_, rewrite, patched),) = patched_programs("divide", case, lambda each, _: each.formula is without_elements, ())
    assert not [node for node in patched.entry.walk() if "divide" in node.op]
    assert_close(on_engine(patched, case), [EMPTY], case, rewrite)


@pytest.mark.full
@pytest.mark.parametrize("name", [name for name in NAMED if not name.startswith(("broadcast_", "custom_call.mhlo"))])
def test_xla_computes_the_same_from_a_rewrite(name):
    languages = languages_with(name)[-1:]
    assert tried(name, own_equivalences(name), 1, 20, on_xla, languages, may_be_wild=False)
