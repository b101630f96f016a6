"""ONNX models whose weights go in data files. But for the last tests, the limits are made small."""

import concurrent.futures
import gc
import os
import pickle
import shutil
import subprocess
import sys

import ml_dtypes
import numpy as np
import onnx
import onnx.parser
import pytest
from onnx import helper, numpy_helper

import irrun
from irrun._compilers.backend import for_format
from irrun._compilers.session import Session
from irrun._formats.onnx import tensors, writer
from irrun._graph import data_files
from irrun._graph.cutting import Cut
from irrun._graph.program import format_of
from irrun._runner import payload
from irrun._search.scope import Scope

N = 48
X = np.random.default_rng(0).normal(size=(2, N)).astype(np.float32)
HEADER = '<ir_version: 10, opset_import: ["" : 21]>'


@pytest.fixture
def small_limits(monkeypatch):
    monkeypatch.setattr(writer, "MAX_INLINE_BYTES", 20_000)
    monkeypatch.setattr(writer, "LEAST_APART_BYTES", 5_000)
    monkeypatch.setattr(tensors, "_LEAST_MAPPED", 5_000)


def weight(name, dtype=np.float32):
    values = np.random.default_rng(list(name.encode())).normal(size=(N, N)) / N**0.5
    return numpy_helper.from_array(values.astype(dtype), name)


def layers(last="Tanh(c)"):
    body = f"a = MatMul(x, w0) b = MatMul(a, w1) c = MatMul(b, w2) y = {last}"
    model = onnx.parser.parse_model(f"{HEADER} g (float[2,{N}] x) => (float[2,{N}] y) {{ {body} }}")
    model.graph.initializer.extend(weight(f"w{index}") for index in range(3))
    return model


def everywhere():
    """Weights in a node, in a branch, packed, and not as raw bytes."""
    model = onnx.parser.parse_model(f"""{HEADER} g (float[2,{N}] x) => (float[2,{N}] y) <bool yes = {{1}}> {{
        a = MatMul(x, constant)
        b = If(yes) <
            then_branch = one () => (float[2,{N}] p) {{ p = MatMul(a, inner) }},
            else_branch = other () => (float[2,{N}] q) {{ q = Neg(a) }}>
        wide = Cast <to = 1> (packed)
        c = MatMul(b, wide)
        y = MatMul(c, listed)
    }}""")
    model.graph.node[1].attribute[0].g.initializer.append(weight("inner"))
    model.graph.node.insert(0, helper.make_node("Constant", [], ["constant"], value=weight("constant")))
    packed = np.random.default_rng(1).integers(-8, 8, (N, N)).astype(ml_dtypes.int4)
    listed = helper.make_tensor("listed", 1, (N, N), numpy_helper.to_array(weight("listed")).ravel().tolist())
    model.graph.initializer.extend([numpy_helper.from_array(packed, "packed"), listed])
    return model


def saved(model, folder, **options):
    onnx.save(model, folder / "m.onnx", save_as_external_data=True, convert_attribute=True, **options)
    return folder / "m.onnx"


def sent_files(program, prefers=False):
    found = format_of(program).with_data_files(program, prefers=prefers)
    return found and [each.path for each in found[1]]


def by_bytes(program, example_inputs):
    import onnxruntime

    session = onnxruntime.InferenceSession(program.SerializeToString())
    return lambda x: session.run(None, {"x": x})


def refusing_w1(program, example_inputs):
    from onnx.reference import ReferenceEvaluator

    if any(each.name == "w1" and each.dims == [N, N] and each.external_data for each in program.graph.initializer):
        raise NotImplementedError("no room for that weight")
    evaluator = ReferenceEvaluator(program)
    return lambda *given: evaluator.run(None, dict(zip(evaluator.input_names, given, strict=True)))


TOOL = """\
import sys, numpy, onnx, onnxruntime, os
assert os.path.exists("tool.py")
onnx.checker.check_model(sys.argv[1])
numpy.savez(sys.argv[3], *onnxruntime.InferenceSession(sys.argv[1]).run(None, {"x": numpy.load(sys.argv[2])["arr_0"]}))
"""


@pytest.mark.parametrize("source", ["proto", "inline", "one file", "many files"])
def test_every_layout_runs_checks_and_saves(source, small_limits, tmp_path):
    expected = by_bytes(model := everywhere(), ())(X)[0]
    if source == "inline":
        onnx.save(model, model := tmp_path / "m.onnx")
    elif source != "proto":
        model = saved(model, tmp_path, all_tensors_to_one_file=source == "one file")
    program = irrun.load(model, (X,))
    content, files = format_of(program).with_data_files(program, prefers=False)
    assert len(content) < 2000 and len(files) == 4 and not any(each.path.is_relative_to(tmp_path) for each in files)
    np.testing.assert_allclose(irrun.run(program).outputs[0], expected, atol=1e-4)
    assert irrun.check(program).ok and irrun.compare(program, backend="onnxruntime").ok
    program.save(tmp_path / "again.onnx")
    assert np.array_equal(by_bytes(onnx.load(tmp_path / "again.onnx"), ())(X)[0], expected)
    assert irrun.diff(program, tmp_path / "again.onnx").ok
    assert len(irrun.load(program.to_text()).missing) == 4
    with pytest.raises(irrun.IrrunError, match="too large for text"):
        program.save(tmp_path / "again.onnxtxt")


def test_a_function_and_a_command_find_the_data(small_limits, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "tool.py").write_text(TOOL)
    command = irrun.backend("command", argv=[sys.executable, "tool.py", "{program}", "{inputs}", "{outputs}"])
    for backend in (by_bytes, command):
        assert irrun.check(everywhere(), (X,), backend=backend).ok
    assert os.listdir() == ["tool.py"]


@pytest.mark.slow
def test_iree_takes_the_weights_as_parameters(small_limits):
    model = layers("MatMul(c, constant)")
    model.graph.node.insert(0, helper.make_node("Constant", [], ["constant"], value=weight("constant")))
    model.graph.initializer.append(weight("w:3", ml_dtypes.bfloat16))
    model.graph.node.extend(
        [helper.make_node("Cast", ["w:3"], ["wide"], to=1), helper.make_node("MatMul", ["y", "wide"], ["z"])]
    )
    model.graph.output[0].name = "z"
    outcome = irrun.check(model, (X,), backend="iree")
    assert outcome.ok, outcome


def test_cuts_share_the_files_which_go_with_the_program(small_limits, tmp_path):
    whole = irrun.load(saved(layers(), tmp_path), (X,))
    files, part = sent_files(whole), Scope(whole).apply(Cut(frozenset({1})), ())
    assert sent_files(whole) == files and sent_files(part) == files[1:2]
    request, blobs = payload.Packer().pack(whole)
    assert sum(map(len, blobs.values())) + len(pickle.dumps(request)) < 2000
    del whole, part, request
    gc.collect()
    assert not any(each.exists() for each in files)


def test_a_model_that_fits_is_taken_apart_only_for_a_compiler_that_prefers_it(monkeypatch):
    program = irrun.load(layers(), (X,))
    digest = payload.Packer().digest(program)
    assert sent_files(program, prefers=True) is None
    monkeypatch.setattr(writer, "LEAST_APART_BYTES", 5_000)
    assert sent_files(program) is None and payload.Packer().digest(program) == digest
    assert len(sent_files(program, prefers=True)) == 3 and irrun.check(program).ok
    for backend, count in (("onnxruntime", 3), (by_bytes, 0)):
        with Session(for_format(irrun.backend(backend), "onnx"), program) as session:
            assert session.evaluate(program, [], "len(data_files)")[0] == count


def test_the_digest_follows_the_weights(small_limits, tmp_path):
    other = layers()
    other.graph.initializer[1].raw_data = weight("other").raw_data
    sources = layers(), layers(), other
    first, second, third = (payload.Packer().digest(irrun.load(each, (X,))) for each in sources)
    assert first == second != third


@pytest.mark.parametrize("harm", ["rewritten", "cut short", "replaced", "removed"])
def test_a_data_file_that_changes_is_refused_or_no_longer_matters(harm, small_limits, tmp_path):
    path, data = saved(layers(), tmp_path, location="data"), tmp_path / "data"
    os.utime(data, (0, 0))
    used, unused = irrun.load(path, (X,)), irrun.load(path, (X,))
    expected, size = irrun.run(used).outputs[0], data.stat().st_size
    if harm == "replaced":
        (tmp_path / "new").write_bytes(bytes(size))
        os.utime(tmp_path / "new", (0, 0))
        (tmp_path / "new").replace(data)
    elif harm == "removed":
        data.unlink()
    else:
        data.write_bytes(bytes(size if harm == "rewritten" else 0))
    assert np.array_equal(irrun.run(used).outputs[0], expected) and irrun.check(used).ok
    for verb in (irrun.run, irrun.check, lambda program: program.save(tmp_path / "again.onnx")):
        with pytest.raises(irrun.IrrunError, match=r"data has (changed|been removed) since"):
            verb(unused)


def test_irruns_own_copies_may_be_cleaned_away_but_not_written_to(small_limits):
    program = irrun.load(layers(), (X,))
    shutil.rmtree(sent_files(program)[0].parent)
    assert irrun.check(program).ok
    os.utime(sent_files(program)[0], (0, 0))
    with pytest.raises(irrun.IrrunError, match="has been written to"):
        irrun.check(program)


def test_nowhere_to_copy_the_weights(small_limits, tmp_path, monkeypatch):
    monkeypatch.setattr(data_files, "_FOLDER", data_files._Folder())
    monkeypatch.setenv("IRRUN_SPILL", str(tmp_path / "absent"))
    with pytest.raises(irrun.IrrunError, match=r"absent.*IRRUN_SPILL"):
        irrun.check(saved(layers(), tmp_path), (X,))


@pytest.mark.parametrize("is_elsewhere", [False, True])
def test_an_executor_is_sent_the_data_only_if_it_cannot_reach_them(is_elsewhere, small_limits):
    sizes = []

    class Pickling(concurrent.futures.ThreadPoolExecutor):
        def submit(self, function, *args):
            sizes.append(len(pickled := pickle.dumps(args)))
            return super().submit(
                function, *pickle.loads(pickled.replace(b"/irrun-", b"/other-" if is_elsewhere else b"/irrun-"))
            )

    with Pickling(1) as executor:
        assert not list(irrun.find_culprits(layers(), (X,), executor=executor, progress=False))
    assert (max(sizes) > 4 * N * N) == is_elsewhere


@pytest.mark.parametrize("limit", [20_000, 6_000], ids=["one file", "with data"])
def test_a_culprit_that_needs_a_data_file(limit, small_limits, tmp_path, monkeypatch):
    monkeypatch.setattr(writer, "MAX_INLINE_BYTES", limit)
    search = irrun.find_culprits(layers(), (X,), backend=refusing_w1, progress=False, checkpoint=tmp_path / "search")
    culprit = next(search)
    assert culprit.ops == ["onnx.MatMul"] and culprit.confirmed and not culprit.real_values
    assert str(culprit.explain())
    with pytest.warns(UserWarning, match="too large for text"):
        folder = culprit.save(tmp_path / "bug", real_values=limit < 10_000)
    assert (folder / "program.onnx.data").exists() == (limit < 10_000)
    is_real = np.array_equal(irrun.load(folder).constants["w1"], numpy_helper.to_array(weight("w1")))
    assert is_real == (limit < 10_000)
    ran = subprocess.run([sys.executable, "repro.py"], cwd=folder, capture_output=True, text=True)
    assert ran.returncode == 1 and "no room for that weight" in ran.stderr
    assert not any(each.is_dir() for each in folder.iterdir())


def with_a_bad_clip(model):
    """ONNX Runtime cannot load the model: `FuseReluClip` does not know doubles."""
    body = "wide = Cast <to = 11> (y) positive = Relu(wide) z = Clip(positive, low, high)"
    tail = onnx.parser.parse_graph(f"g () => (double[2,?] z) <double low = {{0.5}}, double high = {{4}}> {{ {body} }}")
    model.graph.node.extend(tail.node)
    model.graph.initializer.extend(tail.initializer)
    model.graph.output[0].CopyFrom(tail.output[0])
    return model


def test_a_real_failure_is_cut_down_and_its_pass_is_named(small_limits, tmp_path):
    path = saved(with_a_bad_clip(layers()), tmp_path)
    culprit = next(irrun.find_culprits(path, (X,), progress=False))
    assert culprit.ops == ["onnx.Relu", "onnx.Clip"] and culprit.confirmed
    found = irrun.find_pass(path, (X,))
    assert found.name == "FuseReluClip" and not found.before.missing
    assert np.array_equal(irrun.run(found.before).outputs[0], irrun.run(path, (X,)).outputs[0])


def test_other_dtypes_and_reading_back(small_limits):
    program = irrun.load(layers(), (X,))
    wide, again = format_of(program).with_dtype(program, "float32", "float64"), format_of(program).read_back(program)
    assert wide.constants["w1"].dtype == np.float64 and np.array_equal(wide.constants["w1"], program.constants["w1"])
    assert irrun.check(wide).ok and sent_files(again) == sent_files(program)


@pytest.mark.slow
def test_what_the_exporter_returned_is_a_source(small_limits):
    import torch

    model = torch.nn.Sequential(*(torch.nn.Linear(N, N) for _ in range(3))).eval()
    exported = torch.onnx.export(model, (torch.from_numpy(X),), dynamo=True, verbose=False)
    assert len(sent_files(irrun.load(exported, (X,)))) == 3
    assert irrun.check(exported, (X,)).ok and irrun.compare(exported, (X,), reference=model).ok


WIDE, DEPTH = 4096, 33


@pytest.mark.full
def test_a_model_past_two_gigabytes(tmp_path):
    body = " ".join(f"x{index + 1} = MatMul(x{index}, w{index})" for index in range(DEPTH))
    signature = f"(float[2,{WIDE}] x0) => (float[2,{WIDE}] y)"
    model = onnx.parser.parse_model(f"{HEADER} g {signature} {{ {body} y = Tanh(x{DEPTH}) }}")
    matrix = np.random.default_rng(0).standard_normal((WIDE, WIDE), np.float32) / WIDE**0.5
    for index in range(DEPTH):
        model.graph.initializer.add().CopyFrom(numpy_helper.from_array(np.roll(matrix, index), f"w{index}"))
    irrun.load(model).save(tmp_path / "m.onnx")
    del model
    assert (tmp_path / "m.onnx.data").stat().st_size > 1 << 31
    program = irrun.load(tmp_path / "m.onnx")
    assert irrun.check(program).ok and irrun.compare(program, backend="onnxruntime").ok
    del program
    onnx.save(with_a_bad_clip(onnx.load(tmp_path / "m.onnx", load_external_data=False)), tmp_path / "bad.onnx")
    culprit = next(irrun.find_culprits(tmp_path / "bad.onnx", progress=False))
    assert culprit.ops == ["onnx.Relu", "onnx.Clip"] and culprit.confirmed
    (tmp_path / "m.onnx.data").unlink()


@pytest.mark.full
@pytest.mark.parametrize("dynamo", [True, False])
def test_a_module_past_two_gigabytes(dynamo):
    import torch

    model = torch.nn.Sequential(*(torch.nn.Linear(WIDE, WIDE) for _ in range(DEPTH))).eval()
    backend = irrun.backend("onnxruntime", dynamo=dynamo, grad=False)
    assert irrun.check(model, (torch.ones(2, WIDE),), backend=backend).ok
