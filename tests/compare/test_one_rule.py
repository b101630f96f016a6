"""The same pair of values gets the same verdict from every verb, on both sides of the limit."""

import numpy as np
import pytest

import irrun

X = np.linspace(1, 2, 256, dtype=np.float32)
TYPE = "tensor<256xf32>"


def program(op, factor=None):
    """`op` of the input, or that times a factor."""
    lines = [f"%y = stablehlo.{op} %x : {TYPE}"]
    if factor is not None:
        lines += [f"%c = stablehlo.constant dense<{factor!r}> : {TYPE}", f"%z = stablehlo.multiply %y, %c : {TYPE}"]
    body = "\n".join([*lines, f"return {'%y' if factor is None else '%z'} : {TYPE}"])
    return f"func.func @main(%x: {TYPE}) -> {TYPE} {{\n{body}\n}}\n"


def giving(text, example_inputs, *, values):
    return lambda x: np.float32(values)


def verdicts(op, factor, folder, **tolerances):
    """Whether each verb takes `op` times `factor` for `op`."""
    right, scaled = program(op), program(op, factor)
    [expected], [actual] = (irrun.run(each, (X,)).outputs for each in (right, scaled))
    backend = irrun.backend(giving, values=actual.tolist(), **tolerances)
    (case := folder / "case").mkdir(exist_ok=True)
    (case / "model.mlir").write_text(right)
    np.savez(case / "inputs.npz", X)
    np.savez(case / "expected.npz", expected)
    dumps = (
        f"// -----// IR Dump After {name} ({name}) //----- //\n{text}"
        for name, text in zip("ab", (right, scaled), strict=True)
    )
    (log := folder / "log.txt").write_text("\n".join(dumps))
    found = {
        "check": irrun.check(right, (X,), backend=backend).ok,
        "compare": irrun.compare(right, (X,), backend=backend).ok,
        "diff": irrun.diff(right, scaled, (X,), **tolerances).ok,
        "triage": irrun.triage(case, backend=backend, journal=folder / "journal", progress=False).ok,
    }
    return found if tolerances else found | {"find_pass": irrun.find_pass(log, (X,)).name is None}


# In roundings of float32. Data movement has a budget of 32. A function has 128, and what the probes add to that.
@pytest.mark.parametrize(("op", "within", "past"), [("negate", 32, 44), ("exponential", 120, 400)])
def test_the_limit_is_the_same_for_every_verb(tmp_path, op, within, past):
    def judged(units):
        found = verdicts(op, 1 + units * 2.0**-24, tmp_path)
        assert len(set(found.values())) == 1, (units, found)
        return found["check"]

    assert judged(within) and not judged(past)
    while past - within > 2:  # Down to neighbouring floats.
        middle = (within + past) // 4 * 2
        within, past = (middle, past) if judged(middle) else (within, middle)


@pytest.mark.parametrize(("factor", "is_right"), [(1.0009, True), (1.0011, False)])
def test_given_tolerances_mean_the_same_to_every_verb(tmp_path, factor, is_right):
    assert set(verdicts("exponential", factor, tmp_path, rtol=1e-3, atol=0).values()) == {is_right}


@pytest.mark.parametrize(("factor", "is_right"), [(1 - 2.0**-22, True), (1 - 2.0**-6, False)])
def test_a_tie_is_excused_by_check_and_diff_also_with_given_tolerances(factor, is_right):
    """The exponential of the first element is a whole number, or next to one."""

    def floored(text, last):
        return text.replace(f"return {last}", f"%r = stablehlo.floor {last} : {TYPE}\nreturn %r")

    x = np.float32([np.log(3), *[np.log(3.5)] * 254, np.log(4.01)])
    right, scaled = floored(program("exponential"), "%y"), floored(program("exponential", factor), "%z")
    [expected], [actual] = (irrun.run(each, (x,)).outputs for each in (right, scaled))
    assert (expected[0], actual[0]) == (3, 2)
    backend = irrun.backend(giving, values=actual.tolist(), rtol=1e-3, atol=0)
    assert irrun.check(right, (x,), backend=backend).ok == is_right
    assert irrun.diff(right, scaled, (x,), rtol=1e-3, atol=0).ok == is_right


@pytest.mark.parametrize(
    ("op", "printed", "factor", "stage"),
    [
        ("exponential", "{:.5g}", 1, "ok"),
        ("exponential", "{:.5g}", 1.001, "mismatch"),
        ("unheard_of", "{:.9g}", 1.00005, "ok"),
        ("unheard_of", "{:.9g}", 1.001, "mismatch"),
    ],
)
def test_expected_outputs_whose_rounding_is_coarse_or_unknown(tmp_path, op, printed, factor, stage):
    """A suite may print few digits, or have an op that the engine lacks."""
    (tmp_path / "model.mlir").write_text(program(op))
    np.savez(tmp_path / "inputs.npz", X)
    np.savez(tmp_path / "expected.npz", np.float32([printed.format(each) for each in np.exp(X)]))
    backend = irrun.backend(giving, values=(np.exp(X) * factor).tolist())
    assert list(irrun.triage(tmp_path, backend=backend, resume=False, progress=False).table["stage"]) == [stage]
