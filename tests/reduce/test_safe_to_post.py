"""What is made for others holds nothing of the user's that the failure does not need. Every byte is searched."""

import base64
import binascii
import contextlib
import html
import io
import json
import os
import re
import subprocess
import sys
import zipfile

import ml_dtypes
import numpy as np
import onnx
import pytest
from onnx import helper, numpy_helper

import irrun
from irrun._cli.main import main
from irrun._formats.mlir.elements import to_literal

HOME = "/home/SECRETuser/SECRETproject"
SIZE = 3000  # Too many numbers for a script to hold.


def private(*shape, seed=0, dtype=np.float32):
    return np.random.default_rng(seed).normal(3, 2, shape).astype(dtype)


W, X = private(SIZE, seed=1), private(SIZE, seed=2)
IDS = np.array([[3137, 4242, 2718, 1729, 1093, 3511]])


def layers(data, depth=0):
    """The bytes, and all that archives, Base64, hexadecimal digits and HTML hide in them."""
    yield data
    if depth > 3:
        return
    if data.startswith(b"PK"):
        with zipfile.ZipFile(io.BytesIO(data)) as archive:
            yield " ".join(archive.namelist()).encode()
            for name in archive.namelist():
                yield from layers(archive.read(name), depth + 1)
        return
    if b"\x93NUMPY" in data[:8]:
        yield data.replace(b"\0", b"")  # Its strings are UTF-32.
        return
    yield html.unescape(data.decode("latin-1")).encode("latin-1", "replace")
    joined = re.sub(rb'"\n\s*"', b"", html.unescape(data.decode("latin-1")).encode("latin-1", "replace"))
    for run in re.findall(rb"[A-Za-z0-9+/]{16,}={0,2}", joined):
        with contextlib.suppress(binascii.Error):
            yield from layers(base64.b64decode(run), depth + 1)
    for run in re.findall(rb"0x((?:[0-9A-Fa-f]{2}){8,})", data):
        yield bytes.fromhex(run.decode())


def words_in(data, *more):
    """The planted words, and this machine's folders."""
    folders = [sys.prefix, os.path.dirname(irrun.__file__), os.path.dirname(__file__), "/tmp/", *map(str, more)]
    pattern = b"|".join([rb"SECRET\w*", *(re.escape(each.encode()) for each in folders)])
    return {word for layer in layers(data) for word in re.findall(pattern, layer)}


def numbers_in(data, array):
    """How many of its values are there: as bytes, each with its neighbour, or as text of six digits or more."""
    flat, found = array.reshape(-1), set()
    raw, width = flat.tobytes(), max(flat.itemsize, 8)
    pairs = {raw[at : at + width]: at // flat.itemsize for at in range(0, len(raw) - width + 1, flat.itemsize)}
    keys = np.frombuffer(b"".join(pairs), np.uint64)
    for layer in layers(data):
        for shift in range(8) if len(layer) >= 16 else ():
            seen = np.frombuffer(layer, np.uint64, (len(layer) - shift) // 8, shift)
            found.update(pairs[each.tobytes()] for each in np.intersect1d(seen, keys))
        if layer.isascii() or b"<html" in layer[:100] or layer.startswith(b"#"):
            pattern = rb"(?<![\w.])-?\d+\.\d{6,}" if flat.dtype.kind == "f" else rb"(?<![\w.#\"-])\d{4,}(?![\w.\"])"
            with np.errstate(all="ignore"):
                written = np.array(list(map(float, re.findall(pattern, layer)))).astype(flat.dtype)
            found.update(np.flatnonzero(np.isin(flat, written)).tolist())
    return len(found)


def assert_safe(data, *arrays, folder="/nowhere"):
    """Among thousands of numbers, one or two may meet a stand-in by chance."""
    assert not words_in(data, folder)
    assert all(numbers_in(data, each) <= each.size // 500 for each in arrays)


def run(code, folder, **environ):
    folder.mkdir(exist_ok=True)
    (folder / "repro.py").write_text(code)
    argv = [sys.executable, folder / "repro.py"]
    return subprocess.run(argv, capture_output=True, text=True, cwd="/", env={**os.environ, **environ})


def page_of(source, args, backend, file):
    with contextlib.closing(irrun.debug(source, args, backend=backend)) as debugger:
        culprit = debugger.find_culprit()
        page = debugger.save_html(file).read_bytes()
        return culprit, page, "\n".join(debugger._static_bundle().values()).encode()


def mlir():
    text = f"""\
// SECRETheader, see {HOME}/notes.txt
#loc1 = loc("{HOME}/model.py":12:3)
module @m attributes {{acme.author = "SECRETauthor", mhlo.frontend_attributes = {{team = "SECRETteam"}}}} {{
  func.func @main(%x: tensor<{SIZE}xf32> loc("SECRETarg")) -> (tensor<{SIZE}xf32> {{jax.result_info = "SECRETinfo"}}) {{
    %w = stablehlo.constant dense<{to_literal(W)}> : tensor<{SIZE}xf32> loc(#loc1)
    %y = stablehlo.multiply %x, %w {{acme.note = "SECRETnote"}} : tensor<{SIZE}xf32> loc(#loc1) // SECRETcomment
    return %y : tensor<{SIZE}xf32> loc(callsite("SECRETcaller"(#loc1) at #loc1))
  }}
}}
"""
    return text, (X,)


def mlir_with_a_resource():
    text = re.sub(r'dense<"0x(\w+)">', "dense_resource<w>", mlir()[0])
    return f'{text}{{-#\n dialect_resources: {{ builtin: {{ w: "0x04000000{W.tobytes().hex()}" }} }}\n#-}}\n', (X,)


def hlo():
    text = f"""\
HloModule m

FileNames
1 "{HOME}/model.py"

FunctionNames
1 "SECRETfunction"

FileLocations
1 {{file_name_id=1 function_name_id=1 line=12 end_line=12 column=3 end_column=9}}

StackFrames
1 {{file_location_id=1 parent_frame_id=1}}

/* SECRETblock
   SECRETmore */
ENTRY main {{
  x = f32[{SIZE}] parameter(0), metadata={{op_name="SECRETarg" source_file="{HOME}/data.py" source_line=3}}
  w = f32[{SIZE}] constant({{{", ".join(map(str, W))}}}) // SECRETcomment
  ROOT y = f32[{SIZE}] multiply(x, w), frontend_attributes={{team="SECRETteam"}},\
 metadata={{op_type="SECRETtype" stack_frame_id=1}}
}}
"""
    return text, (X,)


def noted(proto):
    proto.doc_string = f"SECRETdoc {HOME}"
    proto.metadata_props.add(key="SECRETkey", value="SECRETvalue")
    return proto


def onnx_model():
    """The weight is in a branch, and the op in a function."""

    def info(name, type=onnx.TensorProto.FLOAT, shape=(SIZE,)):
        return noted(helper.make_value_info(name, helper.make_tensor_type_proto(type, shape)))

    opsets = [helper.make_opsetid("", 20), helper.make_opsetid("local", 1)]
    product = noted(helper.make_node("Mul", ["a", "b"], ["c"]))
    trace = f'File "{HOME}/model.py", line 12, in forward\n    y = x * self.w  # SECRETcomment'
    product.metadata_props.add(key="pkg.torch.onnx.stack_trace", value=trace)
    function = noted(helper.make_function("local", "Scale", ["a", "b"], ["c"], [product], opsets[:1]))
    call = noted(helper.make_node("Scale", ["x", "w"], ["t"], domain="local"))
    weight = noted(numpy_helper.from_array(W, "w"))
    then = noted(helper.make_graph([call], "then", [], [info("t")], [weight]))
    other = noted(helper.make_graph([helper.make_node("Identity", ["x"], ["e"])], "else", [], [info("e")]))
    choice = noted(helper.make_node("If", ["flag"], ["y"], then_branch=then, else_branch=other))
    inputs = [info("x"), info("flag", onnx.TensorProto.BOOL, ())]
    graph = noted(helper.make_graph([choice], "main", inputs, [info("y")]))
    about = {"producer_name": "SECRETproducer", "producer_version": "SECRETversion", "domain": "com.SECRETfirm"}
    model = helper.make_model(graph, opset_imports=opsets, functions=[function], ir_version=10, **about)
    return noted(model), (X, np.array(True))


def compiler(how):
    """It goes wrong at a product of thousands of elements, until FIXED is set."""

    def backend(program, example_inputs):
        """SECRETdocstring"""
        import os
        import re

        import numpy  # SECRETremark

        if isinstance(program, str):
            spelled = re.search(r'"0x(?:04000000)?(\w+)"|constant\(\{(.*)\}\)', program)
            is_product = "multiply" in program and "3000" in program
            if spelled and spelled[1]:
                w = numpy.frombuffer(bytes.fromhex(spelled[1]), "float32")
            elif spelled:
                w = numpy.array(spelled[2].split(","), float).astype("float32")
            if not is_product:
                raise NotImplementedError("too small")

            def right(x):
                return x * w
        else:
            import onnx.reference

            if b"Mul" not in program.SerializeToString() or all(each.size < 3000 for each in example_inputs):
                raise NotImplementedError("too small")
            names = [each.name for each in program.graph.input]

            def right(*args):
                return onnx.reference.ReferenceEvaluator(program).run(None, dict(zip(names, args, strict=True)))[0]

        if "FIXED" in os.environ:
            return right
        if how == "compile":
            raise ValueError(f"cannot compile, says {os.__file__} in {os.getcwd()}")
        return lambda *args: right(*args) + (numpy.arange(3000) % 100 == 7).astype("float32")

    return backend


@pytest.mark.parametrize("how", ["compile", "mismatch"])
@pytest.mark.parametrize("make", [mlir, pytest.param(mlir_with_a_resource, marks=pytest.mark.slow), hlo, onnx_model])
def test_nothing_private_is_written_for_ir(make, how, tmp_path):
    source, args = make()
    file = tmp_path / "SECRETfolder" / {hlo: "m.hlo", onnx_model: "m.onnx"}.get(make, "m.mlir")
    file.parent.mkdir()
    file.write_bytes(source.encode() if isinstance(source, str) else source.SerializeToString())
    culprit, page, static = page_of(file, args, compiler(how), tmp_path / "page.html")
    assert (culprit.outcome.stage, culprit.confirmed, culprit.real_values) == (how, True, {}), culprit.note
    culprit.explain()
    files = {each.name: each.read_bytes() for each in culprit.save(tmp_path / "bug").iterdir()}
    for data in (*files.values(), page, static):
        assert_safe(data, W, X, W * X, folder=tmp_path)
    assert files["repro.py"].decode() == culprit.code and html.escape(culprit.code).encode() in page
    assert len(culprit.code) < 8000 and b"Before you post" not in files["report.md"]

    failing = run(culprit.code, tmp_path / "alone")
    assert ("MISMATCH" if how == "mismatch" else "cannot compile") in failing.stderr
    assert run(culprit.code, tmp_path / "alone", FIXED="1").returncode == 0
    assert irrun.check(tmp_path / "bug", backend=compiler(how)).stage == how


@pytest.mark.parametrize("make", [mlir, mlir_with_a_resource, hlo, onnx_model])
def test_the_search_for_secrets_finds_them_in_the_source(make):
    source, _ = make()
    data = source.encode() if isinstance(source, str) else source.SerializeToString()
    for hidden in (data, base64.b64encode(data)):
        assert len(words_in(hidden)) > 5 and numbers_in(hidden, W) > SIZE / 2


@pytest.mark.parametrize("make", [mlir, mlir_with_a_resource, hlo, onnx_model])
def test_a_whole_program_is_shown_without_its_secrets(make, tmp_path, capsys):
    source, args = make()
    file = tmp_path / "SECRETfolder" / "model"
    file.parent.mkdir()
    file.write_bytes(source.encode() if isinstance(source, str) else source.SerializeToString())
    np.savez(tmp_path / "x.npz", *args)
    assert main(["show", str(file), "-i", str(tmp_path / "x.npz"), "--html", str(tmp_path / "page.html")]) == 0
    assert_safe((tmp_path / "page.html").read_bytes(), W, X, W * X, folder=tmp_path)


def test_real_values_keeps_them_all_and_nothing_else(tmp_path, capsys):
    (tmp_path / "m.mlir").write_text(mlir()[0])
    culprit = next(irrun.find_culprits(tmp_path / "m.mlir", (X,), backend=compiler("mismatch"), progress=False))
    folder = culprit.save(tmp_path / "bug", real_values=True)
    again = irrun.load(folder)
    np.testing.assert_array_equal(irrun.run(again).outputs[0], irrun.run(culprit.program).outputs[0])
    assert numbers_in((folder / "program.mlir").read_bytes(), W) > SIZE / 2
    assert not any(words_in(each.read_bytes(), tmp_path) for each in folder.iterdir())
    _, first, status, *_ = (folder / "report.md").read_text().split("\n\n")
    assert "holds real values" in first and status.startswith("Confirmed")
    assert "MISMATCH" in run((folder / "repro.py").read_text(), folder).stderr


def lookup():
    table = private(5000, 8)
    inputs = [helper.make_tensor_value_info("ids", onnx.TensorProto.INT64, IDS.shape)]
    outputs = [helper.make_tensor_value_info("y", onnx.TensorProto.FLOAT, (*IDS.shape, 8))]
    node = helper.make_node("Gather", ["table", "ids"], ["y"])
    graph = helper.make_graph([node], "main", inputs, outputs, [numpy_helper.from_array(table, "table")])
    return helper.make_model(graph, opset_imports=[helper.make_opsetid("", 20)], ir_version=10), table


def wrong_for(digest, how):
    """It goes wrong where a result has one particular value, which it knows by its checksum."""

    def backend(program, example_inputs):
        import zlib

        import numpy

        def compiled(*args):
            if hasattr(program, "graph") and hasattr(program.graph, "initializer"):
                import onnx.reference

                feeds = dict(zip((each.name for each in program.graph.input), args, strict=True))
                results = onnx.reference.ReferenceEvaluator(program).run(None, feeds)
            else:
                results = program(*args)
            odd = [x for y in results for x in numpy.asarray(y).flat if zlib.crc32(x.tobytes()) == digest]
            if odd and how == "run":
                raise ValueError(f"cannot handle {odd[0]} for {args[0].tolist()}")
            return [each + bool(odd) for each in results]

        return compiled

    return backend


@pytest.mark.slow
@pytest.mark.parametrize("how", ["run", "mismatch"])
@pytest.mark.parametrize("format", ["onnx", "aten"])
def test_few_real_values_are_kept_once_and_owned_up_to(format, how, tmp_path):
    import zlib

    import torch

    source, table = lookup()
    args = (IDS,)
    if format == "aten":
        source, args = torch.nn.Embedding.from_pretrained(torch.from_numpy(table)), (torch.from_numpy(IDS),)
    backend = wrong_for(zlib.crc32(table[4242, 3].tobytes()), how)
    culprit, page, static = page_of(source, args, backend, tmp_path / "page.html")
    assert (culprit.outcome.stage, culprit.confirmed) == (how, True), culprit.note
    assert 0 < sum(culprit.real_values.values()) <= 16 + IDS.size
    culprit.explain()
    folder = culprit.save(tmp_path / "bug")
    files = {each.name: each.read_bytes() for each in folder.iterdir()}
    assert 0 < numbers_in(files["constants.npz"], table) <= 16 and len(files["constants.npz"]) < 2000
    for data in (page, static, *(data for name, data in files.items() if not name.endswith(".npz"))):
        assert_safe(data, table, table[IDS], IDS, folder=tmp_path)
    assert files["report.md"].decode().split("\n\n")[1].startswith("**Before you post this:** This holds real values")
    assert culprit._repr_html_().index("holds real values") < culprit._repr_html_().index("fails at stage")
    assert irrun.check(folder, backend=backend).stage == how
    assert ("MISMATCH" if how == "mismatch" else "cannot handle") in run(culprit.code, folder).stderr
    assert "constants.npz" in run(culprit.code, tmp_path / "alone").stderr


MODULE = """
import torch

class Net(torch.nn.Module):
    "SECRETdocstring"

    def __init__(self, table, w):
        super().__init__()
        self.table, self.w = torch.nn.Parameter(table), torch.nn.Parameter(w)

    def forward(self, ids, x):
        h = torch.nn.functional.embedding(ids, self.table)#SECRETtight
        return h + (x * self.w).sum()  # SECRETcomment
"""


@pytest.mark.slow
@pytest.mark.parametrize(
    ("op", "how", "dtype"),
    [("embedding", "compile", "float32"), ("embedding", "mismatch", "bfloat16"), ("mul", "mismatch", "float32")],
)
def test_nothing_private_is_written_for_pytorch(op, how, dtype, tmp_path):
    import runpy

    import torch

    def backend(program, example_inputs):
        import os

        if "FIXED" in os.environ or not any(op in str(node.target) for node in program.graph.nodes):
            return program
        if not any(each.shape in ((5000, 8), (50,)) for each in program.state_dict().values()):
            return program  # So that the weight keeps its size, and has much to give away.
        if op == "mul" and all(each.is_contiguous() for each in example_inputs):
            return program
        if how == "compile":
            raise ValueError(f"cannot compile\n{[node.meta.get('stack_trace') for node in program.graph.nodes]}")
        return lambda *args: [each * 2 for each in program(*args)]

    (file := tmp_path / "SECRETfolder" / "net.py").parent.mkdir()
    file.write_text(MODULE)
    arrays = [each.astype(getattr(ml_dtypes, dtype, dtype)) for each in (private(5000, 8), W[:50], X.reshape(30, 100))]
    table, w, x = (torch.tensor(each.astype(np.float32)).to(getattr(torch, dtype)) for each in arrays)
    model = runpy.run_path(str(file))["Net"](table, w)
    culprit, page, static = page_of(model, (torch.from_numpy(IDS), x[1:7, ::2]), backend, tmp_path / "page.html")
    assert (culprit.outcome.stage, culprit.confirmed, culprit.real_values) == (how, True, {}), culprit.note
    assert "SECRET" in culprit.nodes[0].origin.code and b"net.py:1" in page
    assert any(np.array_equal(each, real) for each in culprit.program.constants.values() for real in arrays)
    for data in (page, static, *(each.read_bytes() for each in culprit.save(tmp_path / "bug").iterdir())):
        assert_safe(data, *arrays, IDS, folder=tmp_path)
    assert ("MISMATCH" if how == "mismatch" else "cannot compile") in run(culprit.code, tmp_path / "alone").stderr
    assert run(culprit.code, tmp_path / "alone", FIXED="1").returncode == 0
    assert irrun.check(tmp_path / "bug", backend=backend).stage == how


TOOL = "import sys; sys.exit('error: no' if sys.argv[2] in open(sys.argv[1]).read() else 0)"


@pytest.mark.parametrize("real", [False, True])
def test_the_command_line_saves_stand_ins_unless_told(real, tmp_path, capsys):
    (tmp_path / "m.mlir").write_text(mlir()[0])
    command = ["--", sys.executable, "-SI", "-c", TOOL, "{program}", "multiply"]
    options = ["--save", str(tmp_path / "bug"), "--json", *["--real-values"] * real]
    assert main(["culprits", str(tmp_path / "m.mlir"), *options, *command]) == 1
    (found,) = json.loads(capsys.readouterr().out)["culprits"]
    assert found["confirmed"] and ("real values" in found["private"]) == real
    assert not any(words_in(each.read_bytes(), tmp_path) for each in (tmp_path / "bug").iterdir())


def test_metadata_that_the_failure_needs_stays_and_is_owned_up_to(tmp_path):
    backend = irrun.backend("command", argv=[sys.executable, "-SI", "-c", TOOL, "{program}", "SECRETnote"])
    culprit = next(irrun.find_culprits(*mlir(), backend=backend, progress=False))
    assert culprit.confirmed and culprit.real_values == {}
    assert "comments and metadata" in (culprit.save(tmp_path) / "report.md").read_text().split("\n\n")[1]
