"""ONNX models whose tensors are in other files."""

import os
import tracemalloc

import numpy as np
import onnx.parser
import pytest
from google.protobuf import text_format
from onnx import AttributeProto, ModelProto, TensorProto, helper, numpy_helper

import irrun
from irrun._formats.onnx import writer
from irrun._formats.onnx.walk import tensors_in
from irrun._graph.program import format_of

W = np.float32([1234.5, -6789.25, 42.125])


def negation():
    return onnx.parser.parse_model('<ir_version: 10, opset_import: ["" : 21]> g () => (float[N] y) { y = Neg(w) }')


def external(location, dims=(3,), data_type=TensorProto.FLOAT, **entries):
    tensor = TensorProto(name="w", dims=dims, data_type=data_type, data_location=TensorProto.EXTERNAL)
    for key, value in {"location": location, **entries}.items():
        tensor.external_data.add(key=key, value=str(value))
    return tensor


def written(folder, tensor):
    (model := negation()).graph.initializer.append(tensor)
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "model.onnx").write_bytes(model.SerializeToString())
    return folder / "model.onnx"


def routes(descriptor=ModelProto.DESCRIPTOR, above=()):
    """Each chain of fields from a model to a tensor, by ONNX's own schema, through at most one subgraph."""
    for field in descriptor.fields:
        if field.message_type is TensorProto.DESCRIPTOR:
            yield (*above, field)
        elif field.message_type and sum(each.message_type is field.message_type for each in above) < 2:
            route = (*above, field)
            if sum(each.name in ("g", "graphs") for each in route) < 2:
                yield from routes(field.message_type, route)


def test_every_place_that_can_hold_a_tensor_is_walked():
    found = list(routes())
    for route in found:
        message = model = ModelProto()
        for field in route:
            message = getattr(message, field.name)
            message = message.add() if hasattr(message, "add") else message
        message.name = "here"
        assert "here" in [tensor.name for tensor in tensors_in(model)], [field.name for field in route]
    assert len(found) > 50


def holding(tensor, place):
    model = negation()
    model.graph.initializer.append(tensor if place == "initializer" else numpy_helper.from_array(W, "w"))
    constant = helper.make_node("Constant", [], ["c"], value=tensor)
    sparse = helper.make_sparse_tensor(tensor, numpy_helper.from_array(np.arange(3)), [3])
    sparse.values.name = "s"
    inner = helper.make_graph([constant], "inner", [], [onnx.ValueInfoProto(name="c")])
    match place:
        case "constant":
            model.graph.node.append(constant)
        case "sparse":
            model.graph.sparse_initializer.append(sparse)
        case "sparse list":
            model.graph.node.add(op_type="Other").attribute.add(
                name="a", type=AttributeProto.SPARSE_TENSORS, sparse_tensors=[sparse]
            )
        case "subgraph":
            model.graph.node.append(helper.make_node("If", ["w"], ["z"], then_branch=inner, else_branch=inner))
        case "function":
            model.functions.add(name="F", domain="local", output=["c"], node=[constant])
        case "training":
            model.training_info.add(initialization=inner)
    return model


PLACES = ["initializer", "constant", "sparse", "sparse list", "subgraph", "function", "training"]


@pytest.fixture
def folder(tmp_path):
    (tmp_path / "secret").write_bytes(W.tobytes())
    (folder := tmp_path / "model").mkdir()
    (folder / "data").write_bytes(W.tobytes())
    (folder / "link").symlink_to(tmp_path / "secret")
    (folder / "up").symlink_to(tmp_path)
    return folder


@pytest.mark.parametrize("place", PLACES)
def test_a_location_outside_the_folder_is_refused(place, folder):
    for location in ("../secret", "sub/../../secret", folder.parent / "secret", "link", "up/secret", "data\0"):
        model = holding(external(location), place)
        (folder / "m.onnx").write_bytes(model.SerializeToString())
        (folder / "m.txt").write_text(text_format.MessageToString(model))
        for name in ("m.onnx", "m.txt"):
            with pytest.raises(irrun.IrrunError, match=f"{name}.*outside the model's folder"):
                irrun.load(folder / name)
    with pytest.raises(irrun.IrrunError, match="outside the model's folder"):
        irrun.load(holding(external("../secret"), place))


@pytest.mark.parametrize("place", PLACES)
def test_a_model_in_memory_has_no_folder_here_or_at_the_compiler(place, folder, monkeypatch):
    monkeypatch.chdir(folder)
    model = holding(external("data"), place)
    for source in (model, model.SerializeToString()):
        program = irrun.load(source)
        assert "data was not found" in program.notes[0]
        for sent in (format_of(program).for_compiler(program), b"".join(format_of(program).pieces(program))):
            assert b"location" not in sent and sent.count(W.tobytes()) == (place != "initializer")


@pytest.mark.parametrize(
    ("tensor", "message"),
    [
        (external("data", offset=4), "ends at byte 16, but the file has 12"),
        (external("data", length=1 << 62), "cut short"),
        (external("data", dims=(1 << 40, 1 << 20)), "cut short"),
        (external("data", length=8), "8 bytes of the 12"),
        (external("data", offset=-4), "cannot have the offset"),
        (external("data", length="all"), "cannot have the offset"),
        (external("data", data_type=TensorProto.STRING), "holds strings"),
        (external("pipe"), "not a regular file"),
        (external("."), "not a regular file"),
    ],
    ids=range(9),
)
def test_data_that_do_not_fit_are_refused_at_once(tensor, message, folder):
    os.mkfifo(folder / "pipe")
    with pytest.raises(irrun.IrrunError, match=rf"model\.onnx.*{message}"):
        irrun.load(written(folder, tensor))


def test_ordinary_layouts(folder):
    (folder / "sub dir").mkdir()
    (folder / "sub dir/é").write_bytes(bytes(4) + W.tobytes() + bytes(4))
    (folder / "alias").symlink_to("data")
    (folder.parent / "shortcut").symlink_to(folder)
    for tensor in (external("./data", length=0), external("alias"), external("sub dir/é", offset=4)):
        written(folder, tensor)
        for source in (folder, folder / "model.onnx", folder.parent / "shortcut/model.onnx"):
            assert irrun.run(source).outputs[0].tolist() == (-W).tolist()
    (folder / "packed").write_bytes(bytes([0x21, 0x0F]))
    program = irrun.load(written(folder, external("packed", data_type=TensorProto.INT4)))
    assert program.constants["w"].tolist() == [1, 2, -1]


@pytest.mark.parametrize("store", ["models--a--b/blobs", "blobs/3f"])
def test_hugging_faces_cache(store, tmp_path):
    blobs, snapshot = tmp_path / "models--a--b/blobs", tmp_path / "models--a--b/snapshots/1/onnx"
    for each in (snapshot, blobs, tmp_path / store):
        each.mkdir(parents=True, exist_ok=True)
    (tmp_path / store / "content").write_bytes(W.tobytes())
    (blobs / "data").symlink_to(tmp_path / store / "content")
    (snapshot / "model.onnx_data").symlink_to("../../../blobs/data")
    (snapshot / "model.onnx").symlink_to(written(blobs, external("model.onnx_data")))
    for source in (snapshot, snapshot / "model.onnx"):
        assert irrun.run(source).outputs[0].tolist() == (-W).tolist()

    (tmp_path / "token").write_bytes(W.tobytes())
    (snapshot / "token").symlink_to(tmp_path / "token")
    for location in ("token", "../../../blobs/data"):
        written(blobs, external(location))
        with pytest.raises(irrun.IrrunError, match="outside"):
            irrun.load(snapshot / "model.onnx")


def test_links_to_a_model_and_to_the_data_beside_it(folder, tmp_path):
    (links := tmp_path / "links").mkdir()
    for target in (written(folder, external("data")), folder / "data"):
        (links / target.name).symlink_to(target)
    assert irrun.run(links / "model.onnx").outputs[0].tolist() == (-W).tolist()


def test_data_that_were_exported_again_are_not_taken_for_the_old_models(folder):
    (folder / "data").write_bytes(bytes(8000))
    os.utime(folder / "data", (0, 0))
    program = irrun.load(written(folder, external("data", dims=(2000,))))
    (folder / "data").write_bytes(b"\1" * 8000)
    with pytest.raises(irrun.IrrunError, match="data has changed since"):
        irrun.run(program)


@pytest.mark.filterwarnings("error::UserWarning")
def test_a_file_cut_anywhere_is_refused_or_warned_of(folder):
    whole = (path := written(folder, numpy_helper.from_array(W, "w"))).read_bytes()
    for size in range(len(whole)):
        path.write_bytes(whole[:size])
        with pytest.raises((irrun.IrrunError, UserWarning), match=r"model\.onnx|may be cut short"):
            irrun.load(path)


def test_a_file_past_protobufs_limit_is_refused_unread(folder):
    os.truncate(path := written(folder, external("data")), 1 << 36)
    with pytest.raises(irrun.IrrunError, match="limit of 2 GiB"):
        irrun.load(path)


def test_weights_are_held_once_and_written_back_as_they_were(folder):
    tensor = numpy_helper.from_array(np.arange(1 << 18, dtype=np.float32), "w")
    tensor.doc_string = "kept"
    program = irrun.load(path := written(folder, tensor))
    tracemalloc.start()
    last, (allocated, _) = program.constants["w"][-1], tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert last == (1 << 18) - 1 and allocated + format_of(program).model.ByteSize() < 1 << 19
    program.save(folder / "again.onnx")
    assert (folder / "again.onnx").read_bytes() == path.read_bytes()
    assert ModelProto.FromString(b"".join(map(bytes, format_of(program).pieces(program)))) == onnx.load(path)


def test_saving_data_takes_no_other_files_place_and_leaves_none_behind(folder, monkeypatch):
    monkeypatch.setattr(writer, "MAX_INLINE_BYTES", 100)
    program = irrun.load(written(folder, numpy_helper.from_array(np.arange(2000, dtype=np.float32), "w")))
    (folder / "out.onnx.data").write_text("another model's")
    for _ in range(3):
        program.save(folder / "out.onnx")
        assert irrun.run(folder / "out.onnx").outputs[0][-1] == -1999 and len(list(folder.glob("out.*"))) == 3
    assert (folder / "out.onnx.data").read_text() == "another model's"
