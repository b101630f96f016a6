"""Seeded properties: spelling, names and order are no change, and one planted change is found."""

import numpy as np
import pytest

import irrun
from diff.random_programs import X, Y, generate, planted, write

FORMATS = [("stablehlo", "stablehlo"), ("hlo", "hlo"), ("onnx", "onnx"), ("hlo", "stablehlo"), ("stablehlo", "hlo")]
SEEDS = range(12)


@pytest.mark.parametrize(("first", "second"), [*FORMATS, ("onnx", "stablehlo")])
def test_names_and_order_are_no_change(first, second):
    for seed in SEEDS:
        lines = generate(seed, 25)
        found = irrun.diff(write(lines, first), write(lines, second, shuffle=seed), (X, Y))
        assert found.ok, seed
        assert found.changes == [], seed
        assert found.first_mismatch is None


@pytest.mark.parametrize(("first", "second"), [*FORMATS, ("onnx", "stablehlo")])
def test_a_planted_change_is_found(first, second):
    blamed = 0
    for seed in SEEDS:
        lines = generate(seed, 25)
        changed, position = planted(lines, seed)
        before, after = write(lines, first), write(changed, second, shuffle=seed)
        found = irrun.diff(before, after, (X, Y))
        outputs = zip(irrun.run(before, (X, Y)).outputs, irrun.run(after, (X, Y)).outputs, strict=True)
        error = max(np.abs(ours - theirs).max() for ours, theirs in outputs)
        if error > 1e-3 or not found.ok:  # A change may not show, as in the transpose of a symmetric matrix.
            assert not found.ok, seed
            # Across families a constant is a setting of the op that reads it, which is the next line.
            is_setting = lines[position].op == "constant" and (first, second) == ("onnx", "stablehlo")
            assert found.first_mismatch.name.lstrip("%c") == f"v{position + 2 + is_setting}", seed
            blamed += 1
        if first == second or "onnx" not in (first, second):
            (change,) = found.changes
            assert f"v{position + 2}" in change, seed
    assert blamed > len(SEEDS) / 2


@pytest.mark.full
def test_ten_thousand_ops():
    lines = generate(0, 10_000)
    changed, position = planted(lines, 1)
    found = irrun.diff(write(lines, "stablehlo"), write(changed, "hlo", shuffle=0), (X, Y))
    assert len(found.changes) == 1
    assert found.first_mismatch.name == f"%v{position + 2}"
