"""Small pairs of programs, each with one thing that alignment or blame could get wrong."""

import numpy as np
import pytest

import irrun

T = "tensor<6xf32>"
X = np.array([-2, -0.3, 0.4, 1.1, 2.7, 3], np.float32)


def mlir(*lines, result="%r"):
    body = "\n".join(f"  {line.replace(' = ', ' = stablehlo.', 1)} : {T}" for line in lines)
    return f"func.func @main(%x: {T}) -> {T} {{\n{body}\n  return {result} : {T}\n}}"


def hlo(*lines, head=""):
    return "\n".join(["HloModule m", head, "ENTRY main {", "x = f32[6] parameter(0)", *lines, "}"])


def test_the_translated_reshape_lost_an_attribute(cases):
    folder = cases / "founding" / "hlo-bounded-reshape"
    found = irrun.diff(folder / "model.hlo", folder / "translated.mlir", folder / "inputs.npz")
    assert found.changes == ["reshaped (hlo.reshape) lost inferred_dimension=0."]
    assert found.ok


@pytest.mark.parametrize("case", ["add-i1", "select-scalar", "clamp-scalar"])
def test_a_wrong_fold_is_blamed_on_its_op(case, cases):
    folder = cases / "founding" / "refine-shapes-folds"
    found = irrun.diff(folder / f"{case}.before.mlir", folder / f"{case}.after.mlir")
    assert not found.ok
    assert found.first_mismatch.op == f"stablehlo.{case.split('-')[0]}"
    (change,) = found.changes
    assert "folded into the constant" in change


def test_several_ops_folded_into_one_wrong_constant_share_the_blame():
    before = mlir("%c = constant dense<2.0>", "%a = add %c, %c", "%m = multiply %a, %c", "%r = add %x, %m")
    assert irrun.diff(before, mlir("%c = constant dense<8.0>", "%r = add %x, %c")).ok
    found = irrun.diff(before, mlir("%c = constant dense<6.0>", "%r = add %x, %c"))
    assert (found.ok, found.first_mismatch) == (False, None)
    assert [node.name for node in found.suspects] == ["%a", "%m"]
    assert "lies among" in repr(found)


def test_a_sound_rewrite_after_the_fault_is_not_blamed():
    before = mlir("%s = sine %x", "%c = constant dense<1.0>", "%a = add %s, %c", "%r = add %a, %c")
    after = mlir("%s = sine %x", "%c = constant dense<2.0>", "%r = add %s, %c")
    assert irrun.diff(before, after, X).ok
    assert irrun.diff(before, after.replace("sine", "tanh"), X).first_mismatch.name == "%s"


def test_values_that_differ_by_design_are_no_mismatch():
    before = mlir("%c = constant dense<3.0>", "%m = multiply %x, %c", "%r = subtract %x, %m")
    after = mlir("%c = constant dense<-3.0>", "%m = multiply %x, %c", "%r = add %x, %m")
    found = irrun.diff(before, after, X)
    assert found.ok
    assert list(found.table["verdict"]) == ["not aligned", "agrees"]


def test_a_wrong_value_counts_even_if_a_later_op_hides_it():
    before = mlir("%t = tanh %x", "%r = sign %t")
    found = irrun.diff(before, before.replace("tanh", "cbrt"), X)
    assert (found.ok, found.first_mismatch.name) == (False, "%t")


def test_dropped_inserted_and_swapped():
    full = mlir("%a = sine %x", "%b = abs %a", "%r = subtract %b, %x")
    short = mlir("%a = sine %x", "%r = subtract %a, %x")
    found = irrun.diff(full, short, X)
    assert (found.first_mismatch.name, found.changes) == ("%b", ["%b (stablehlo.abs) was removed."])
    found = irrun.diff(short, full, X)
    assert (found.first_mismatch.name, found.changes) == ("%r", ["%b (stablehlo.abs) was added."])
    found = irrun.diff(short, short.replace("%a, %x", "%x, %a"), X)
    assert found.first_mismatch.name == "%r"
    assert "another order" in found.changes[0]


def test_the_first_of_two_faults_is_blamed():
    before = mlir("%a = sine %x", "%b = abs %a", "%r = add %b, %x")
    found = irrun.diff(before, before.replace("sine", "tanh").replace("add", "multiply"), X)
    assert (found.first_mismatch.name, len(found.changes)) == ("%a", 2)


def test_magnified_rounding_blames_no_op():
    last = "%one = constant dense<1.0000001>", "%r = subtract %q, %one"
    before = mlir("%c = constant dense<41.0>", "%q = divide %x, %c", *last)
    after = mlir(f"%c = constant dense<{float(np.float32(1 / 41))}>", "%q = multiply %x, %c", *last)
    x = np.float32([41, 82, 100, 150, 200, 250])
    assert irrun.diff(before, after, x).ok
    found = irrun.diff(before, after, x, rtol=1e-5, atol=0)
    assert (found.ok, found.suspects) == (False, [])
    assert "rounding" in found.summary


@pytest.mark.parametrize("tolerances", [{}, {"rtol": 1e-5}])
def test_a_tie_may_fall_either_way_but_no_other_value_may(tolerances):
    before = mlir("%c = constant dense<41.0>", "%q = divide %x, %c", "%r = floor %q")
    after = mlir(f"%c = constant dense<{float(np.float32(1 / 41))}>", "%q = multiply %x, %c", "%r = floor %q")
    x = np.float32([41, 82, 100, 150, 200, 250])
    assert irrun.run(before, x).outputs[0][0] != irrun.run(after, x).outputs[0][0]
    assert irrun.diff(before, after, x, **tolerances).ok
    assert irrun.diff(before, after.replace("floor", "ceil"), x, **tolerances).first_mismatch.name == "%r"


def test_a_side_that_cannot_run_proves_nothing():
    before = mlir("%a = sine %x", "%r = abs %a")
    found = irrun.diff(before, before.replace("stablehlo.abs", "mine.abs"), X)
    assert (found.ok, found.verdict, found.first_mismatch) == (False, "unknown", None)
    assert "cannot run after" in found.summary
    assert list(found.table["verdict"]) == ["agrees", "not run"]
    opaque = before.replace("stablehlo.abs", "mine.abs")
    assert irrun.diff(opaque, opaque.replace("sine", "tanh"), X).first_mismatch.name == "%a"


@pytest.mark.filterwarnings("ignore:.*cut short")
def test_text_that_is_cut_short_has_no_results_to_compare():
    before = mlir("%a = sine %x", "%r = abs %a")
    found = irrun.diff(before, before[: before.index("%r")], X)
    assert (found.verdict, found.first_mismatch) == ("unknown", None)
    assert list(found.table["verdict"]) == ["agrees", "not aligned"]


def test_the_same_random_op_draws_the_same_numbers_and_another_is_not_compared():
    lines = ["a = f32[] constant(0)", "b = f32[] constant(1)", "noise = f32[6] rng(a, b), distribution=rng_uniform"]
    before = hlo(*lines, "s = f32[6] sine(x)", "ROOT r = f32[6] add(s, noise)")
    found = irrun.diff(before, before.replace("noise", "other"), X)
    assert (found.ok, found.changes) == (True, [])
    assert "random" in found.summary
    assert irrun.diff(before, before.replace("sine", "tanh"), X).first_mismatch.name == "s"
    assert irrun.diff(before, before.replace("add(", "divide("), X).first_mismatch.name == "r"
    assert irrun.diff(before, before.replace("rng_uniform", "rng_normal"), X).verdict == "unknown"


def test_missing_constants_get_the_same_stand_ins():
    before = mlir("%w = constant dense_resource<__elided__>", "%m = multiply %x, %w", "%r = sine %m")
    assert irrun.diff(before, "\n\n" + before.replace("%w", "%weight"), X).ok
    assert irrun.diff(before, before.replace("sine", "tanh"), X).first_mismatch.name == "%r"


def test_a_change_inside_a_loop_or_a_fusion_is_blamed_there():
    head = """
    fused { p = f32[6] parameter(0)  ROOT wave = f32[6] sine(p) }
    more { s = (s32[], f32[6]) parameter(0)  i = s32[] get-tuple-element(s), index=0
      n = s32[] constant(3)  ROOT go = pred[] compare(i, n), direction=LT }
    body { t = (s32[], f32[6]) parameter(0)  j = s32[] get-tuple-element(t), index=0
      v = f32[6] get-tuple-element(t), index=1
      one = s32[] constant(1)  k = s32[] add(j, one)  w = f32[6] cosine(v)  ROOT u = (s32[], f32[6]) tuple(k, w) }
    """.replace("  ", "\n")
    before = hlo(
        "f = f32[6] fusion(x), kind=kLoop, calls=fused",
        "zero = s32[] constant(0)",
        "start = (s32[], f32[6]) tuple(zero, f)",
        "loop = (s32[], f32[6]) while(start), condition=more, body=body",
        "ROOT r = f32[6] get-tuple-element(loop), index=1",
        head=head,
    )
    assert irrun.diff(before, before.replace(" sine(", " tanh("), X).first_mismatch.name == "wave"
    found = irrun.diff(before, before.replace("cosine(", "tanh("), X)
    assert found.first_mismatch.name == "w"
    assert found.changes == ["In region 1 of loop (hlo.while): w (hlo.cosine) changed to w (hlo.tanh)."]


def test_static_shapes_on_one_side_give_the_inputs():
    after = mlir("%r = sine %x")
    found = irrun.diff(after.replace("6x", "?x"), after)
    assert found.ok
    assert found.changes[0] == "Input %x changed type from f32[?] to f32[6]."


def test_another_number_of_results_is_a_difference():
    before = hlo("a = f32[6] sine(x)", "b = f32[6] tanh(x)", "ROOT r = (f32[6], f32[6]) tuple(a, b)")
    found = irrun.diff(before, hlo("ROOT b = f32[6] tanh(x)"), X)
    assert (found.verdict, found.first_mismatch) == ("different", None)
    assert "2 result(s) and after 1" in found.summary


def test_a_programs_text_stays_text_in_html():
    before = hlo('ROOT r = f32[6] sine(x), note="<script>"')
    page = irrun.diff(before, hlo("ROOT r = f32[6] sine(x)"), X)._repr_html_()
    assert "lost note=&lt;script&gt;" in page
    assert "<script>" not in page


def test_a_constant_that_says_missing_is_not_missing():
    model = """<ir_version: 9, opset_import: ["" : 20]> main (string[1] x) => (string[1] y) {
      c = Constant <value = string[1] {"%s"}> ()
      y = StringConcat (x, c)
    }"""
    (change,) = irrun.diff(model % "here", model % "missing").changes
    assert "from [here] to [missing]" in change
