"""`linalg.generic` on random maps and bodies, against its definition: one point after the other."""

import itertools

import numpy as np
import pytest

import irrun
from irrun._formats.mlir.affine import affine_map
from lowered.programs import function, inputs_for

# The lines of each body, and the same in Python. `%o` and `%k` are its two results so far.
BODIES = {
    "product": (
        "%m = arith.muli %p, %q : i32; %y = arith.addi %o, %m : i32; %z = arith.maxsi %k, %p : i32",
        lambda p, q, o, k, i: (o + p * q, max(k, p)),
    ),
    "argmax": (
        "%y = arith.maxsi %p, %o : i32; %c = arith.cmpi sgt, %p, %o : i32; %z = arith.select %c, %i, %k : i32",
        lambda p, q, o, k, i: (max(p, o), i if p > o else k),
    ),
    "last": (
        "%y = arith.addi %p, %o : i32; %c = arith.cmpi slt, %y, %q : i32; %z = arith.select %c, %k, %i : i32",
        lambda p, q, o, k, i: (p + o, k if p + o < q else i),
    ),
    "in order": (
        "%y = arith.subi %p, %o : i32; %z = arith.addi %k, %y : i32",
        lambda p, q, o, k, i: (p - o, k + p - o),
    ),
    "overwriting": ("%y = arith.addi %p, %i : i32; %z = arith.subi %q, %i : i32", lambda p, q, o, k, i: (p + i, q - i)),
}
INDICES = ["{a}", "{a} * 2 + {b}", "4 - {a}", "0", "({a} + {b}) floordiv 2", "{a} mod 2 + 1"]


def evaluated(expression, point):
    python = expression.replace("floordiv", "//").replace("mod", "%")
    return eval(python, {f"d{loop}": index for loop, index in enumerate(point)})


@pytest.mark.parametrize("seed", range(12))
@pytest.mark.parametrize("name", BODIES)
def test_a_random_generic(name, seed):
    (lines, python), rng = BODIES[name], np.random.default_rng(seed)
    sizes = rng.integers(1, 5, 3).tolist()
    points, names = list(itertools.product(*map(range, sizes))), ["d0", "d1", "d2"]
    kept = rng.permutation(names)[: rng.integers(0, 4)].tolist()
    odd = [rng.choice(INDICES).format(a=a, b=b) for a, b in (rng.permutation(names)[:2] for _ in range(2))]
    maps = [odd, rng.permutation(names).tolist(), *[[*kept, *["1"] * (seed % 3 == 0)]] * 2]
    shapes = [[1 + max(evaluated(each, point) for point in points) for each in results] for results in maps]
    kinds = ["".join(f"{size}x" for size in shape) + "i32" for shape in shapes]
    spelled = ", ".join(f"affine_map<(d0, d1, d2) -> ({', '.join(each)})>" for each in maps)
    iterators = ", ".join('"parallel"' if each in kept else '"reduction"' for each in names)
    body = f"""%s, %t = linalg.generic {{indexing_maps = [{spelled}], iterator_types = [{iterators}]}}
        ins(%a, %b : T({kinds[0]}), T({kinds[1]})) outs(%u, %v : T({kinds[2]}), T({kinds[3]})) {{
      ^bb0(%p: i32, %q: i32, %o: i32, %k: i32):
        %index = linalg.index {seed % 3} : index
        %i = arith.index_cast %index : index to i32
        {lines.replace("; ", chr(10))}
        linalg.yield %y, %z : i32, i32
      }} -> (T({kinds[2]}), T({kinds[3]}))
      %r = tensor.cast %s : T({kinds[2]}) to T({kinds[2]}) // {kinds[2]}"""
    text = function(body, **dict(zip("abuv", kinds, strict=True)))
    args = inputs_for(text, seed)
    arrays = [each.copy() for each in args]
    for point in points:
        places = [tuple(evaluated(each, point) for each in results) for results in maps]
        values = [int(array[place]) for array, place in zip(arrays, places, strict=True)]
        arrays[2][places[2]], arrays[3][places[3]] = python(*values, point[seed % 3])
    trace = irrun.run(text, args)
    assert (trace["%s"].tolist(), trace["%t"].tolist()) == (arrays[2].tolist(), arrays[3].tolist())


COPY = """%e = tensor.empty() : T(4xf32)
  %r = linalg.generic {{indexing_maps = [affine_map<(i) -> ({})>, affine_map<(i) -> (i)>],
      iterator_types = ["parallel"]}}
    ins(%x : T(5xf32)) outs(%e : T(4xf32)) {{
  ^bb0(%p: f32, %o: f32):
    linalg.yield %p : f32
  }} -> T(4xf32) // 4xf32"""


@pytest.mark.parametrize(
    ("index", "message"),
    [
        ("i + 2", r"axis 0 of operand 0 from 2 to 5, and that has the shape \[5\]"),
        ("2 - i", "from -1 to 2"),
        ("(i * 7) floordiv 2", r"index \[7\] is outside the shape \[5\]"),
        ("i", "Loop 0 has 5 steps, but 4 by operand 1"),
        ("i +", "expected '\\(' before"),
    ],
)
def test_a_map_that_does_not_fit_is_an_error(index, message):
    with pytest.raises(irrun.IrrunError, match=message):
        irrun.run(function(COPY.format(index), x="5xf32"))


def test_a_map_is_read_with_the_usual_precedence():
    (result,) = affine_map("affine_map<(d0)[s0] -> (-d0 * 2 + s0 floordiv 2 * 3 - (d0 - 7) mod 4)>").results
    assert result.at([5, 9]) == -5 * 2 + 9 // 2 * 3 - (5 - 7) % 4


def test_what_was_never_written_is_nan_and_is_not_held_against_a_backend():
    body = """%e = tensor.empty() : T(4xf32)
      %r = tensor.insert_slice %x into %e[1] [2] [1] : T(2xf32) into T(4xf32) // 4xf32"""
    text, x = function(body, x="2xf32"), np.float32([1, 2])
    np.testing.assert_array_equal(irrun.run(text, (x,)).outputs[0], [np.nan, 1, 2, np.nan])
    assert irrun.check(text, (x,), backend=lambda program, inputs: lambda x: [np.float32([7, *x, 8])]).ok
    assert (
        irrun.check(text, (x,), backend=lambda program, inputs: lambda x: [np.float32([7, 1, 3, 8])]).stage
        == "mismatch"
    )
