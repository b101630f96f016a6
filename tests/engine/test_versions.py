"""Buffers that are filled row by row: every version is exact, and together they cost the buffer and its rows."""

import json
import tracemalloc
import zipfile

import numpy as np
import onnx
import pytest

import irrun
from irrun._engine.store import Store, elements_of, restored
from irrun._graph import copies, storage
from irrun._graph.types import dtype_named

ROWS, WIDTH = 60, 1024
BYTES = 4 * ROWS * WIDTH
BUFFER, ROW = f"tensor<{ROWS}x{WIDTH}xf32>", f"tensor<1x{WIDTH}xf32>"
X = np.random.default_rng(0).normal(size=(1, WIDTH)).astype("float32")
FILLED = X * np.float32(2) ** np.arange(1, ROWS + 1, dtype="float32")[:, None]


def after(rows):
    return np.where(np.arange(ROWS)[:, None] < rows, FILLED, np.float32(0))


def chain(wrong=None):
    lines = [f"%b0 = stablehlo.constant dense<0.0> : {BUFFER}", "%i0 = stablehlo.constant dense<0> : tensor<i32>"]
    for n in range(1, ROWS + 1):
        lines += [
            f"%x{n} = stablehlo.{'multiply' if n == wrong else 'add'} %x{n - 1}, %x{n - 1} : {ROW}",
            f"%b{n} = stablehlo.dynamic_update_slice %b{n - 1}, %x{n}, %i{n - 1}, %i0"
            f" : ({BUFFER}, {ROW}, tensor<i32>, tensor<i32>) -> {BUFFER}",
            f"%i{n} = stablehlo.constant dense<{n}> : tensor<i32>",
        ]
    return "\n".join([f"func.func @main(%x0: {ROW}) -> {BUFFER} {{", *lines, f"return %b{ROWS} : {BUFFER}", "}"])


LOOP = f"""
func.func @main(%x: {ROW}) -> {BUFFER} {{
  %empty = stablehlo.constant dense<0.0> : {BUFFER}
  %zero = stablehlo.constant dense<0> : tensor<i32>
  %r:3 = stablehlo.while(%i = %zero, %v = %x, %b = %empty) : tensor<i32>, {ROW}, {BUFFER}
  cond {{
    %end = stablehlo.constant dense<{ROWS}> : tensor<i32>
    %go = stablehlo.compare LT, %i, %end : (tensor<i32>, tensor<i32>) -> tensor<i1>
    stablehlo.return %go : tensor<i1>
  }} do {{
    %one = stablehlo.constant dense<1> : tensor<i32>
    %j = stablehlo.add %i, %one : tensor<i32>
    %u = stablehlo.add %v, %v : {ROW}
    %c = stablehlo.dynamic_update_slice %b, %u, %i, %zero : ({BUFFER}, {ROW}, tensor<i32>, tensor<i32>) -> {BUFFER}
    stablehlo.return %j, %u, %c : tensor<i32>, {ROW}, {BUFFER}
  }}
  return %r#2 : {BUFFER}
}}"""


def scattered():
    lines = ["b0 = ConstantOfShape(shape)"]
    for n in range(1, ROWS + 1):
        lines += [
            f"x{n} = Add(x{n - 1}, x{n - 1})",
            f"i{n} = Constant<value = int64[1, 1] {{{n - 1}}}>()",
            f"b{n} = ScatterND(b{n - 1}, i{n}, x{n})",
        ]
    head = f'<ir_version: 10, opset_import: ["" : 20]> g (float[1, {WIDTH}] x0) => (float[{ROWS}, {WIDTH}] b{ROWS})'
    return onnx.parser.parse_model(f"{head} <int64[2] shape = {{{ROWS}, {WIDTH}}}> {{ {' '.join(lines)} }}")


def peak_of(function):
    """What it gives, and the most bytes that it had allocated at once."""
    tracemalloc.start()
    try:
        return function(), tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize("memory", [None, 0])
@pytest.mark.parametrize(("make", "name"), [(chain, "%b{}"), (scattered, "b{}")])
def test_every_version_is_exact_in_a_trace_and_in_its_small_file(make, name, memory, tmp_path):
    trace = irrun.run(make(), (X,), memory=memory)
    trace.save(tmp_path / "first")
    irrun.load_trace(tmp_path / "first").save(tmp_path / "second")
    assert (tmp_path / "first").stat().st_size == pytest.approx((tmp_path / "second").stat().st_size, rel=0.01)
    assert (tmp_path / "first").stat().st_size < 6 * BYTES
    for each in (trace, irrun.load_trace(tmp_path / "second")):
        for rows in np.random.default_rng(0).permutation(ROWS) + 1:
            value = each[name.format(rows)]
            np.testing.assert_array_equal(value, after(rows))
            value[...] = -1  # This must reach no other version.
        np.testing.assert_array_equal(each.outputs[0], FILLED)


def test_stepping_through_a_loop_keeps_its_rows():
    program = irrun.load(LOOP, (X,))
    irrun.run(program)

    def walk():
        stepper = irrun.step(program)
        stepper.go_to("%c")
        for number in (ROWS, 1, ROWS // 2):
            stepper.go_to_iteration(number)
            np.testing.assert_array_equal(stepper.inputs[0], after(number - 1))
            np.testing.assert_array_equal(stepper.outputs[0], after(number))

    walk()  # For its imports.
    assert peak_of(walk)[1] < 20 * BYTES


def test_diff_keeps_the_rows_and_blames_the_op():
    right, wrong = (irrun.load(text, (X,)) for text in (chain(), chain(wrong=ROWS - 3)))
    assert irrun.diff(right, wrong).first_mismatch.name == f"%x{ROWS - 3}"
    same, peak = peak_of(lambda: irrun.diff(right, right))
    assert same.ok and set(same.table["error"]) == {0} and peak < 30 * BYTES


@pytest.mark.slow
@pytest.mark.parametrize("form", ["row", "column", "add_", "index_put_", "index_copy_", "select", "slice"])
def test_pytorch_s_ways_to_fill_a_buffer(form, tmp_path):
    import torch

    def write(buffer, x, n):
        match form:
            case "row":
                buffer[n] = x
            case "column":
                buffer.view(WIDTH, ROWS)[:, n] = x
            case "add_":
                buffer[n].add_(x).add_(buffer[n - 1])
            case "index_put_":
                buffer[torch.full((1,), n)] = x
            case "index_copy_":
                buffer.index_copy_(0, torch.full((1,), n), x[None])
            case "select":
                return buffer.select_scatter(x, 0, n)
            case "slice":
                return buffer.slice_scatter(x[None], 0, n, n + 1)
        return buffer

    class Model(torch.nn.Module):
        def forward(self, x):
            buffer, sums = torch.zeros(ROWS, WIDTH), []
            for n in range(0, ROWS, 2):
                buffer = write(buffer, x + n, n)
                sums.append(buffer.amax())
            return buffer, torch.stack(sums)

    x = torch.arange(WIDTH, dtype=torch.float32)
    program = irrun.load(Model(), (x,))
    irrun.run(program).save(tmp_path / "trace")
    assert (tmp_path / "trace").stat().st_size < 6 * BYTES
    np.testing.assert_equal(irrun.load_trace(tmp_path / "trace").outputs, [each.numpy() for each in Model()(x)])
    assert irrun.compare(program).ok and irrun.diff(program, program).ok and not irrun.find_nan(program)


@pytest.mark.parametrize("dtype", ["float32", "bfloat16", "bool", "complex128", "int4"])
@pytest.mark.parametrize("seed", range(3))
def test_any_tree_of_writes_comes_back_bit_for_bit(dtype, seed):
    rng, store = np.random.default_rng(seed), Store([None, 0, 400_000][seed])
    shape = (67, 2053 + seed)
    live = [rng.integers(0, 7, shape).astype(dtype_named(dtype))]
    kept = []
    for _ in range(60):
        old = live[rng.integers(len(live)) if rng.random() < 0.2 else -1]
        row, column = rng.integers(60, size=2)
        key = [
            (row, slice(column, None, 3)),
            (slice(None), column),
            (rng.integers(-60, 60, size=2), slice(column, 900)),
            (rng.integers(60, size=9), rng.integers(2000, size=9)),
        ][rng.integers(4)]
        updates = rng.integers(0, 7, old[key].shape).astype(old.dtype)
        right = old.copy()
        right[key] = updates
        new = copies.copy_for_update(old, key, updates) if rng.random() < 0.9 else old.copy()
        new[key] = updates
        assert new.tobytes() == right.tobytes()
        kept.append((store.put((new, new[row, ::-1]), [old]), right.tobytes(), right[row, ::-1].tobytes()))
        live = [*live[-2:], new]
    for at in rng.permutation(len(kept)):
        stored, whole, part = kept[at]
        assert [each.tobytes() for each in (*restored(stored), elements_of(stored[1]))] == [whole, part, part]


def test_a_write_takes_over_only_memory_that_nothing_refers_to():
    buffer, addresses, held = np.zeros((ROWS, WIDTH), "float32"), set(), None
    for row in range(ROWS):
        buffer, target = copies.copies_for_write([buffer, buffer[row]], buffer[row])
        target[...] = FILLED[row]
        addresses.add(storage.root(buffer).ctypes.data)
        held = buffer[5:8] if row == 5 else held
    np.testing.assert_array_equal(buffer, FILLED)
    np.testing.assert_array_equal(held, after(6)[5:8])
    assert len(addresses) == 3


def saved(path, patches="[[1, 0], [2, 1]]", patch="01000000 02000000 0300 0f00"):
    values = {
        name: {"tensor": {"dtype": "int16", "shape": [3], "storage": number, "strides": [2], "offset": 0}}
        for number, name in enumerate("abc")
    }
    rest = {"inputs_generated": False, "missing": [], "outputs": [], "steps": [], "checks": []}
    manifest = {"format": "irrun-trace", "version": 2, "values": values, "patches": json.loads(patches), **rest}
    with zipfile.ZipFile(path, "w") as archive:
        archive.writestr("manifest.json", json.dumps(manifest))
        archive.writestr("storage/0", bytes.fromhex("0100 0200 0300"))
        archive.writestr("patch/1", bytes.fromhex("00000000 0800"))
        archive.writestr("patch/2", bytes.fromhex(patch))
    return path


def test_version_2_as_it_is_documented(tmp_path):
    trace = irrun.load_trace(saved(tmp_path / "t"))
    assert [trace[name].tolist() for name in "cab"] == [[9, 1, 12], [1, 2, 3], [9, 2, 3]]


@pytest.mark.parametrize(
    "damage",
    [
        {"patches": "[[2, 1], [1, 0]]"},
        {"patches": "[[1, 0], [2, 2]]"},
        {"patches": "[[1, 0], [2, 1], [1, 2]]"},
        {"patches": "[[1]]"},
        {"patch": "03000000 0100"},
        {"patch": "01000000 01"},
        {"patch": "01000000 0100 0100"},
    ],
)
def test_a_damaged_patch_is_a_clear_error(damage, tmp_path):
    with pytest.raises(irrun.IrrunError, match="is damaged"):
        irrun.load_trace(saved(tmp_path / "t", **damage))["c"]


def test_diff_gives_no_verdict_without_room_for_its_values(monkeypatch, tmp_path):
    monkeypatch.setenv("IRRUN_MEMORY", "0")
    monkeypatch.setenv("IRRUN_SPILL", str(tmp_path / "absent"))
    with pytest.raises(irrun.IrrunError, match="IRRUN_SPILL"):
        irrun.diff(chain(), chain(), (X,))
