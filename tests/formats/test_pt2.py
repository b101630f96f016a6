"""Opening a `.pt2` file runs nothing from it. Each payload here would create the file `marker`, and no more."""

import collections
import contextlib
import dataclasses
import io
import json
import pickle
import sys
import zipfile

import numpy as np
import pytest
import torch
from torch import nn
from torch.export.pt2_archive._package import package_pt2

import irrun
from formats.zoo import Fn, assert_same, randn

GRAPH = "models/model.json"
WEIGHTS = "data/weights/model_weights_config.json"
CONSTANTS = "data/constants/model_constants_config.json"
EXAMPLES = "data/sample_inputs/model.pt"
CODE = "open('marker', 'w').close()"
X = randn(4, 3)


class Model(nn.Module):
    def __init__(self):
        super().__init__()
        self.weight, self.shift = nn.Parameter(randn(3)), torch.ones(3)

    def forward(self, target):  # Also the name of a field that the check looks at.
        with torch.no_grad():
            return target * self.weight + self.shift


class Payload:
    def __reduce__(self):
        return exec, (CODE,)


def torch_saved(value):
    torch.save(value, file := io.BytesIO())
    return file.getvalue()


@pytest.fixture(scope="module")
def original():
    exported = torch.export.export(Model(), (X,), dynamic_shapes=({0: torch.export.Dim("n")},))
    torch.export.save(exported, file := io.BytesIO())
    with zipfile.ZipFile(file) as archive:
        return {name.partition("/")[2]: archive.read(name) for name in archive.namelist()}


@pytest.fixture
def members(original, tmp_path, monkeypatch):
    """An archive to edit, with its JSON parsed, in a folder that also holds a module to be imported."""
    monkeypatch.chdir(tmp_path)
    (tmp_path / "planted.py").write_text(f"{CODE}\nfactory = list\nnames = {{'a': 'a'}}")
    monkeypatch.syspath_prepend(tmp_path)
    yield {name: json.loads(data) if name.endswith(".json") else data for name, data in original.items()}
    sys.modules.pop("planted", None)


def write(members, compression=zipfile.ZIP_STORED, folder="model/"):
    with zipfile.ZipFile("model.pt2", "w", compression) as archive:
        for name, data in members.items():
            archive.writestr(folder + name, data if isinstance(data, bytes) else json.dumps(data))
    return "model.pt2"


def graph(members):
    return members[GRAPH]["graph_module"]["graph"]


def pickled_examples(members):
    members[EXAMPLES] = torch_saved(((X,), {"extra": Payload()}))


def bare_pickle(members):
    members[EXAMPLES] = pickle.dumps(Payload(), 2)


def pickled_weight(members):
    members[WEIGHTS]["config"]["weight"]["use_pickle"] = True
    members["data/weights/weight_0"] = torch_saved(Payload())


def pickled_constant(members):
    members[CONSTANTS]["config"]["shift"]["use_pickle"] = True
    members["data/constants/tensor_0"] = torch_saved(Payload())


def opaque_constant(members):
    members[CONSTANTS]["config"]["shift"].update(path_name="opaque_obj_0", use_pickle=True)
    members["data/constants/opaque_obj_0"] = pickle.dumps(Payload(), 2)


def older_weights(members):
    members["data/weights/model.pt"] = torch_saved({"weight": Payload()})


def size(members, text=CODE):
    graph(members)["tensor_values"]["target"]["sizes"][0]["as_expr"]["expr_str"] = text


def size_in_a_string(members):
    size(members, f"Max(Integer(1), {CODE!r})")


def guard(members):
    members[GRAPH]["guards_code"] = [f"{CODE} is None"]


def structure(members, kind, context):
    leaf = {"type": None, "context": None, "children_spec": []}
    spec = {"type": kind, "context": context, "children_spec": [leaf]}
    members[GRAPH]["graph_module"]["module_call_graph"][0]["signature"]["out_spec"] = json.dumps([1, spec])


def default_factory(members):
    context = {"default_factory_module": "planted", "default_factory_name": "factory", "dict_context": ["a"]}
    structure(members, "collections.defaultdict", context)


def enum_key(members):
    structure(members, "builtins.dict", json.dumps([{"__enum__": True, "fqn": "planted:names", "name": "a"}]))


def input_name(members):
    graph(members)["inputs"].append({"as_tensor": {"name": f"x={CODE}"}})
    graph(members)["tensor_values"][f"x={CODE}"] = graph(members)["tensor_values"]["target"]


ATTACKS = {
    pickled_examples: EXAMPLES,
    bare_pickle: EXAMPLES,
    pickled_weight: "data/weights/weight_0",
    pickled_constant: "data/constants/tensor_0",
    opaque_constant: "data/constants/opaque_obj_0",
    older_weights: "data/weights/model.pt",
    **dict.fromkeys((size, size_in_a_string, guard, default_factory, enum_key, input_name), GRAPH),
}


@pytest.mark.parametrize("attack", ATTACKS)
def test_code_in_the_file_does_not_run(attack, members, tmp_path):
    attack(members)
    path = write(members)
    with pytest.raises(irrun.IrrunError, match=f"member '{ATTACKS[attack]}'.*trusted=True"):
        irrun.load(path)
    assert not (tmp_path / "marker").exists()

    # The payload is live: torch's own loader runs it, whatever it then makes of the file.
    with contextlib.suppress(Exception):
        torch.export.load(path).module()(X)
    assert (tmp_path / "marker").exists()


@pytest.mark.parametrize(
    "target",
    [
        "torch.os.system",
        "torch.load",
        "_operator.attrgetter",
        "torch.ops.load_library",
        "torch.ops.aten.from_file.default",
        "torch.ops.aten.save.default",
        "torch.ops.higher_order.call_torchbind",
        "torch.ops.aten.add.Tensor.__class__",
        "#extension:op",
    ],
)
def test_only_tensor_ops_are_called(members, target):
    graph(members)["nodes"][0]["target"] = target
    with pytest.raises(irrun.IrrunError, match=r"not one of torch's tensor ops.*trusted=True"):
        irrun.load(write(members))


@pytest.mark.parametrize(
    "text",
    [
        "Symbol('s0').__class__",
        "Symbol('a b')",
        "Integer('1')",
        "Pow(Integer(9), Integer(99999999999))",
        "Pow(Integer(9), Pow(Integer(9), Integer(9)))",
        "Float('1e999999999')",
        "(" * 5000,
        "Pow(Add(s0, s1, s2, s3, s4, s5, s6, s7), Integer(30))",
        f"Mul({', '.join(f'Add(s{i}, u{i})' for i in range(30))})",
    ],
    ids=lambda text: text[:30],
)
def test_only_modest_arithmetic_is_evaluated(members, text):
    size(members, text)
    with pytest.raises(irrun.IrrunError, match="more than plain arithmetic"):
        irrun.load(write(members))


def test_a_keyword_must_be_an_identifier(members):
    graph(members)["nodes"][0]["inputs"].append({"name": f"a={CODE}, b", "arg": {"as_int": 1}, "kind": 2})
    with pytest.raises(irrun.IrrunError, match="not a plain identifier"):
        irrun.load(write(members))


def test_text_that_inductor_would_paste_into_its_code_cannot_leave_its_place(members):
    message = {"name": "assert_msg", "arg": {"as_string": 'a"), f("\\\n'}, "kind": 1}
    condition = {"name": "self", "arg": {"as_tensor": {"name": "target"}}, "kind": 1}
    metadata = {"stack_trace": f'File "m.py", line 1, in forward\n    x\r{CODE}'}
    node = {"target": "torch.ops.aten._assert_async.msg", "inputs": [condition, message], "outputs": []}
    graph(members)["nodes"].append({**node, "metadata": metadata, "name": "check"})
    check = irrun.load(write(members)).nodes[-1]
    assert (check.attrs["assert_msg"], check.origin.code) == ("a'), f('  ", f"x {CODE}")


@pytest.mark.parametrize("name", ["../marker", "data/../../marker", "/marker", "..\\marker"])
def test_a_member_whose_name_leads_outside(members, name):
    members[name] = b"1"
    for trusted in (False, True):
        with pytest.raises(irrun.IrrunError, match=r"model\.pt2.*leads outside"):
            irrun.load(write(members), trusted=trusted)


def test_a_weight_is_never_looked_for_on_disk(members, tmp_path):
    (tmp_path / "secret").write_bytes(bytes(12))
    for name in ("../../secret", str(tmp_path / "secret")):
        members[WEIGHTS]["config"]["weight"]["path_name"] = name
        with pytest.raises(irrun.IrrunError, match="is missing"):
            irrun.load(write(members))


def test_a_small_pickle_of_endless_inputs(members):
    nested = [1]
    for _ in range(80):
        nested = [nested, nested]
    members[EXAMPLES] = torch_saved(((nested,), {}))
    with pytest.raises(irrun.IrrunError, match="far more than"):
        irrun.load(write(members))


def test_damage_to_the_directory_does_not_lose_the_example_inputs(members, tmp_path):
    whole = (path := tmp_path / write(members)).read_bytes()
    at = whole.rindex(EXAMPLES.encode())
    path.write_bytes(whole[:at] + b"D" + whole[at + 1 :])
    with pytest.raises(irrun.IrrunError, match="damaged"):
        irrun.load(path)


def test_a_saved_culprits_files_must_be_its_own(members, tmp_path):
    (folder := tmp_path / "culprit").mkdir()
    (folder / "program.pt2").symlink_to(tmp_path / write(members))
    with pytest.raises(irrun.IrrunError, match=r"program\.pt2.*outside"):
        irrun.load(folder)
    (tmp_path / "model.pt2").replace(folder / "program.pt2")
    np.savez(tmp_path / "secret.npz", X.numpy())
    (folder / "inputs.npz").symlink_to(tmp_path / "secret.npz")
    with pytest.raises(irrun.IrrunError, match=r"inputs\.npz.*outside"):
        irrun.load(folder)


def test_a_compiled_library_is_never_loaded(members):
    members["data/aotinductor/model/model.so"] = b"not a library"
    with pytest.raises(irrun.IrrunError, match=r"model\.so.*AOTInductor.*trusted=True"):
        irrun.load(write(members))
    assert_same(irrun.run("model.pt2", trusted=True).outputs, [Model()(X)])
    del members[GRAPH]
    with pytest.raises(irrun.IrrunError, match="compiled AOTInductor model and no graph"):
        irrun.load(write(members))


def test_trusted_lets_the_file_run_code(members, tmp_path):
    members[WEIGHTS]["config"]["weight"]["use_pickle"] = True
    weight = nn.Parameter(randn(3))
    weight.note = Payload()
    members["data/weights/weight_0"] = torch_saved(weight)
    assert_same(irrun.run(write(members), trusted=True).outputs, [Model()(X)])
    assert (tmp_path / "marker").exists()


def test_recompressed_older_and_gpu_files_load(members):
    members[GRAPH] = json.loads(json.dumps(members[GRAPH]).replace('"type": "cpu"', '"type": "cuda"'))
    assert_same(irrun.run(write(members, zipfile.ZIP_DEFLATED)).outputs, [Model()(X)])
    weights, constants = torch_saved({"weight": nn.Parameter(randn(3))}), torch_saved({"shift": torch.ones(3)})
    parts = {GRAPH: members[GRAPH], "data/weights/model.pt": weights, "data/constants/model.pt": constants}
    assert_same(irrun.run(write(parts), X).outputs, [Model()(X)])
    parts = {
        "serialized_exported_program.json": members[GRAPH],
        "serialized_state_dict.pt": weights,
        "serialized_constants.pt": constants,
        "serialized_example_inputs.pt": members[EXAMPLES],
    }
    assert_same(irrun.run(write(parts, folder="")).outputs, [Model()(X)])


def test_results_of_a_class_that_is_not_imported(tmp_path):
    @dataclasses.dataclass
    class Result:
        value: torch.Tensor

    torch.export.register_dataclass(Result, serialized_type_name="elsewhere.Result")
    model = Fn(lambda x: collections.OrderedDict(result=Result(-x)))
    torch.export.save(torch.export.export(model, (X,)), tmp_path / "model.pt2")
    torch.utils._pytree._deregister_pytree_node(Result)
    assert_same(irrun.run(tmp_path / "model.pt2").outputs, [-X])


def test_entry_chooses_among_several_programs(tmp_path):
    programs = {name: torch.export.export(Fn(getattr(torch, name)), (X,)) for name in ("sin", "cos")}
    package_pt2(path := str(tmp_path / "both.pt2"), exported_programs=programs)
    assert_same(irrun.run(path, entry="cos").outputs, [X.cos()])
    with pytest.raises(irrun.IrrunError, match=r"\['sin', 'cos'\].*entry="):
        irrun.load(path)


@pytest.mark.parametrize(
    ("member", "content", "message"),
    [
        (GRAPH, b'{"graph_module": ', "models/model.json' is damaged"),
        (GRAPH, b"[]", "models/model.json.*in place of"),
        (GRAPH, b"[" * 100_000, "nested more than 100 levels"),
        (WEIGHTS, None, "model_weights_config.json' is missing"),
        ("data/weights/weight_0", b"1234", "weight_0.*reach outside the storage"),
        ("data/weights/weight_0", b"", "weight_0.*holds no data"),
        (EXAMPLES, torch_saved(((X[:, :2],), {})), r"target must be f32\[s\d+, 3\]"),
        ("data/weights/weight_0", 80 * 2**20, "unpacks to 80 MiB.*weight_0.*trusted=True"),
    ],
    ids=range(8),
)
def test_damaged_members(members, member, content, message):
    members[member] = bytes(content) if isinstance(content, int) else content
    with pytest.raises(irrun.IrrunError, match=message):
        irrun.load(write({name: data for name, data in members.items() if data is not None}, zipfile.ZIP_DEFLATED))


def test_graphs_nested_too_deeply(members):
    for _ in range(30):
        inner = {"name": "", "arg": {"as_graph": {"name": "body", "graph": graph(members)}}}
        node = {"target": "torch.ops.higher_order.cond", "inputs": [inner], "outputs": [], "metadata": {}}
        members[GRAPH]["graph_module"]["graph"] = {**graph(members), "nodes": [node]}
    with pytest.raises(irrun.IrrunError, match="nested more than 100 levels"):
        irrun.load(write(members))


def test_two_members_of_one_name(members):
    with zipfile.ZipFile(write(members), "a") as archive, pytest.warns(UserWarning, match="Duplicate"):
        archive.writestr(f"model/{EXAMPLES}", torch_saved(Payload()))
    with pytest.raises(irrun.IrrunError, match="two members named"):
        irrun.load("model.pt2")


def test_cut_or_corrupted_files_are_refused_or_still_right(members, tmp_path):
    path = tmp_path / write(members)
    whole = path.read_bytes()
    for length in (0, 2, len(whole) // 2, len(whole) - 1):
        path.write_bytes(whole[:length])
        with pytest.raises(irrun.IrrunError, match=r"cut short|not a \.pt2"):
            irrun.load(path)
    refused = 0
    for position in np.random.default_rng(0).integers(len(whole), size=40):
        path.write_bytes(whole[:position] + bytes([whole[position] ^ 0x55]) + whole[position + 1 :])
        try:
            assert_same(irrun.run(path, X).outputs, [Model()(X)])
        except irrun.IrrunError:
            refused += 1
    assert refused > 20


@pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore::FutureWarning")
@pytest.mark.parametrize(
    ("save", "message"),
    [
        (lambda file: torch.save({"weight": Payload()}, file), "torch.save checkpoint"),
        (lambda file: torch.jit.save(torch.jit.trace(nn.ReLU(), X), file), "TorchScript"),
        (lambda file: np.savez(file, X), "Pass it as args"),
        (lambda file: pickle.dump(Payload(), file), r"not a \.pt2"),
        (lambda file: zipfile.ZipFile(file, "w").close(), "no exported program"),
    ],
)
def test_foreign_files(members, tmp_path, save, message):
    with open("model.pt2", "wb") as file:
        save(file)
    for trusted in (False, True):
        with pytest.raises(irrun.IrrunError, match=message):
            irrun.load("model.pt2", trusted=trusted)
    assert not (tmp_path / "marker").exists()
