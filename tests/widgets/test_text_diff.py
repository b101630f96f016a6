"""Pairing the lines of two texts of IR."""

import random

import pytest

from irrun._views.text_diff import TextDiff, common


def longest(first, second):
    row = [0] * (len(second) + 1)
    for item in first:
        above, row = row, [0]
        for index, other in enumerate(second):
            row.append(above[index] + 1 if item == other else max(above[index + 1], row[-1]))
    return row[-1]


def chain(ops):
    return "\n".join(f"%{index + 1} = {op} %{index} : f32" for index, op in enumerate(ops))


def kinds(before, after):
    return [row.kind for row in TextDiff(before, after).rows]


def test_the_subsequence_is_a_longest_and_each_line_is_shown_once():
    rng = random.Random(0)
    for _ in range(300):
        first, second = (rng.choices("abcd", k=rng.randrange(20)) for _ in range(2))
        pairs = common(first, second)
        assert len(pairs) == longest(first, second) and all(first[i] == second[j] for i, j in pairs)
        rows = TextDiff(chain(first), chain(second)).rows
        assert [row.old for row in rows if row.old is not None] == list(range(len(first)))
        assert [row.new for row in rows if row.new is not None] == list(range(len(second)))
        assert any(row.differs for row in rows) == (first != second)


def test_renumbering_is_no_change():
    assert kinds(chain(["abs", "neg", "sin", "cos"]), chain(["abs", "sin", "cos"])) == [
        "same",
        "removed",
        "changed",  # It has another operand.
        "renamed",
    ]


@pytest.mark.parametrize(("operands", "kind"), [("%5, %6", "renamed"), ("%6, %5", "changed"), ("%5, %5", "changed")])
def test_other_operands_are_a_change_under_any_names(operands, kind):
    before = "func @f(%0: f32, %1: f32) {\n%2 = sub %0, %1 : f32"
    assert kinds(before, f"func @f(%5: f32, %6: f32) {{\n%7 = sub {operands} : f32") == ["renamed", kind]


def test_names_without_a_sign_are_followed_too():
    before = "relu = aten.relu(x)\nrelu_1 = aten.relu(relu)\nsub = aten.sub(relu_1, x)\nreturn (sub,)"
    after = "gelu = aten.gelu(x)\nrelu = aten.relu(gelu)\nsub = aten.sub(relu, x)\nreturn (sub,)"
    assert kinds(before, after) == ["changed", "renamed", "renamed", "same"]
    assert kinds(before, after.replace("(relu, x)", "(gelu, x)"))[2] == "changed"
    assert kinds("Relu = Relu (x)", "Tanh = Tanh (x)") == ["changed"]


def test_a_rewritten_line_is_beside_the_one_most_like_it():
    before = "%3 = divide %1, %2 loc(div)\n%4 = broadcast %3, dims = [0] loc(sub)"
    assert kinds(before, "%3 = multiply %1, %2 loc(div)") == ["changed", "removed"]
    assert kinds(before, "%3 = reshape %1, dims = [0] loc(sub)") == ["removed", "changed"]


def test_a_difference_deep_in_a_long_constant_is_seen():
    before, after = (f"%c = dense<[{'1, ' * 50_000}{middle}, {'1, ' * 50_000}1]>" for middle in (2, 3))
    (row,) = TextDiff(before, after).page()
    assert (row["old"][2], row["new"][2]) == ("2", "3") and len(str(row)) < 2000


def test_gaps_lead_to_every_line():
    ops = [f"op{index}" for index in range(2000)]
    diff = TextDiff(chain(ops), chain([f"{op}x" if index % 20 == 0 else op for index, op in enumerate(ops)]))

    def numbers(items):
        for item in items:
            yield from numbers(diff.page(*item["gap"], whole=not item["differs"])) if "gap" in item else item["old"][:1]

    assert list(numbers(diff.page())) == list(range(1, 2001))
    assert len(diff.page()) < 400 and diff.page()[-1]["differs"] and diff.summary == "Lines: 100 changed."
