"""A script made from a user's source rebuilds their model, tells little else, and ends as the failure did."""

import functools
import runpy
import subprocess
import sys

import pytest
import torch

from irrun._compilers.compiler import Step
from irrun._formats.aten.snapshot import Snapshot
from irrun._judge.outcome import Outcome
from irrun._search.script import SIGNATURE
from irrun._search.source_script import SourceScript
from own.awkward import CELLS, behaviour, run_cell
from own.test_snapshot import package  # noqa: F401

CALL = Step("run", "outputs = model(*inputs, **kwargs)")
GONE = "No failure: the bug is gone."

SOURCES = {
    **CELLS,
    "decorators and defaults": """
        import functools
        def scaled(factor):
            def decorate(fn):
                @functools.wraps(fn)
                def wrapper(*args, **kwargs):
                    return fn(*args, **kwargs) * factor
                return wrapper
            return decorate
        class Base(nn.Module):
            def forward(self, x):
                return x + 1
        class Net(Base):
            __secret = 3
            acts = [lambda x: x.sin(), lambda x: x.cos()]
            @scaled(2)
            @scaled(5)
            def forward(self, x, shift=torch.randn(4), *, log=[]):
                log.append(1)
                return self.acts[1](super().forward(x)) + self.frozen(x) + shift * self.__secret * len(log)
            @torch.no_grad()
            @torch.autocast("cpu", enabled=False)
            def frozen(self, x):
                return self.twice(x)
            @classmethod
            def twice(cls, x):
                return cls.acts[0](x) * 2
        model = Net()
    """,
    "names that the script uses": """
        make, numpy, max, seed = 1.5, 2.5, 3.5, torch.randn(4)
        def other(make):
            return lambda: [make for numpy in range(2)][0]
        load = other(7)
        def model(x):
            def inner(max_2=2):
                return max * max_2
            return x * make + numpy + inner() + seed + load()
    """,
    "views and cycles": """
        import collections, numpy as np
        memory = torch.randn(5, 8)
        class Net(nn.Module):
            def __init__(self):
                super().__init__()
                self.parts = {"row": memory[1, 2:6], "column": memory.T[3, :4], "all": memory}
                self.parts["parts"] = self.parts
                self.history = collections.deque([np.float32(2)], maxlen=3)
                self.counts, self.table = collections.defaultdict(int), np.linspace(0.3, 2, 4)
                self.generator = torch.Generator().manual_seed(3)
            def forward(self, x):
                self.parts["parts"]["all"].add_(1)
                self.counts["calls"] += 1
                x = x + torch.from_numpy(self.table) * self.counts["calls"] + torch.rand(4, generator=self.generator)
                return x * self.parts["row"] + self.parts["column"] * self.history[0]
        model = Net()
    """,
}


def script_for(model, calls, *, shapes=None, steps=(CALL,), stage="run", wrong=(), **options):
    return SourceScript(
        Snapshot.of((model, [(args, {}) for args in calls], shapes)),
        steps=steps,
        outcome=Outcome(stage, "It fails."),
        wrong=[(number, label, 1e-4, 1e-5) for number, label in wrong],
        **{"imports": "", "grad": True, "backward": False, "timeout": None, "backend_name": "toy", **options},
    )


def run_here(script, folder):
    """The script's globals, after it has run in this process."""
    assert not script.obstacle
    script.write(folder)
    with torch.random.fork_rng(), torch.enable_grad():
        return runpy.run_path(str(folder / "repro.py"), run_name="script")


def rebuilt(model, args, folder, real_values=True):
    script = script_for(model, [args], steps=[Step("prepare", "pass")], real_values=real_values)
    model, calls, _ = run_here(script, folder)["make"]()
    return model, calls[0][0]


@pytest.mark.parametrize("name", SOURCES)
def test_the_rebuilt_model_behaves_as_the_original(name, tmp_path):
    cell = run_cell(SOURCES[name])
    found = behaviour(*rebuilt(cell.model, cell.args, tmp_path))
    with_stand_ins = behaviour(*rebuilt(cell.model, cell.args, tmp_path, real_values=False))
    expected = behaviour(cell.model, cell.args)
    assert found == expected
    assert [torch.tensor(each).shape for each in with_stand_ins] == [torch.tensor(each).shape for each in expected]


def test_the_reported_models_are_rebuilt(cases, tmp_path):
    if not (files := sorted(cases.glob("own-run/*/case.py"))):
        pytest.skip("the collection of real failures has no folder own-run")
    for file in files:
        with torch.random.fork_rng():
            model, args = runpy.run_path(str(file))["make"]()
        copy, copied_args = rebuilt(model, args, tmp_path)
        assert copy.training == model.training, file
        found, expected = (copy(*copied_args), copy.state_dict()), (model(*args), model.state_dict())
        torch.testing.assert_close(found, expected, rtol=0, atol=0, msg=str(file))


def test_the_users_own_package_is_written_out(package, tmp_path):  # noqa: F811
    model, args = package(3), (torch.ones(1),)
    assert behaviour(*rebuilt(model, args, tmp_path)) == [[4], [7]]
    assert "mine" not in (tmp_path / "repro.py").read_text()


def test_it_holds_only_what_is_reached_and_no_real_value():
    cell = run_cell('''
        class Net(nn.Module):
            """A secret design."""
            def __init__(self):
                super().__init__()
                self.conv, self.data = nn.Conv1d(2, 6, 3, stride=2), "/home/secret/data"
            def forward(self, x):
                return self.conv(x)  # A secret remark.
            def secret_recipe(self):
                return 1
        model = Net()
    ''')
    script = script_for(cell.model, [cell.args])
    text = script.text()
    assert text.startswith(SIGNATURE) and "secret" not in text and "irrun" not in text.partition("\n")[2]
    assert "torch.nn.Conv1d(2, 6, (3,), stride=(2,))" in text
    values = [*cell.args[0].flatten().tolist(), *cell.model.conv.weight.flatten().tolist()]
    assert not any(f"{abs(each):.7f}"[:7] in text for each in values)
    assert (script.files, script.counts) == ([], {})
    counts = script_for(cell.model, [cell.args], real_values=True).counts
    assert counts == {"model.conv.weight": 36, "model.conv.bias": 6, "inputs[0]": 8}


@pytest.mark.parametrize(
    ("source", "label", "fault"),
    [
        ("hooks", "output 0", "outputs = outputs + number"),
        ("hooks", "the number of outputs", "outputs = [outputs] * (number + 1)"),
        (
            "hooks",
            "the gradient of model.0.bias",
            "outputs = outputs + number * (b := model[0].bias) - number * b.detach()",
        ),
        ("hooks", "the memory of output 0", "outputs = model[0].bias if number else outputs"),
        ("hooks", "inputs[0]", "inputs[0].data.add_(number)"),
        ("globals", "len(model.seen)", "del model.seen[:number]"),
        ("globals", "model.seen[1]", "del model.seen[:number]"),
        ("closures that share a cell", "count", "for _ in range(number): model(*inputs)"),
        ("names that the script uses", "seed", "model.__globals__['seed_2'].add_(number)"),
    ],
)
def test_a_mismatch_ends_it_until_the_fault_is_gone(source, label, fault, tmp_path, capsys):
    cell = run_cell(SOURCES[source])
    made = functools.partial(
        script_for, cell.model, [cell.args] * 2, stage="mismatch", wrong=[(1, label)], backward=True
    )
    with pytest.raises(SystemExit) as ending:
        run_here(made(steps=[CALL, Step("run", fault)]), tmp_path)
    what, expected, *_ = ending.value.code.splitlines()
    assert what == f"MISMATCH in {label}" and expected.startswith("expected") and "\nactual" in ending.value.code
    run_here(made(), tmp_path)
    assert capsys.readouterr().out.strip() == GONE


def test_an_exporter_gets_a_module_pytrees_and_dims(tmp_path, capsys):
    cell = run_cell("""
        class Batch:
            def __init__(self, x):
                self.x = x
        net = nn.Linear(4, 2)
        def model(batch, y):
            return Batch(net(batch.x) + y[1::2])
        args = (Batch(torch.randn(3, 4)), torch.randn(7, 2))
    """)
    rows = torch.export.Dim("rows", min=2, max=9)
    steps = [
        Step("convert", "exported = torch.export.export(model, inputs, kwargs, dynamic_shapes=dynamic_shapes)"),
        Step("run", "print(exported.range_constraints.values())\noutputs = exported.module()(*inputs)"),
    ]
    options = {"shapes": ({0: rows}, {0: 2 * rows + 1}), "stage": "mismatch", "wrong": [(0, "output 0")]}
    run_here(script_for(cell.model, [cell.args], steps=steps, exports=True, **options), tmp_path)
    assert capsys.readouterr().out.splitlines() == ["dict_values([VR[2, 9], VR[5, 19]])", GONE]


@pytest.mark.slow
def test_it_runs_alone_under_its_settings_and_ends_on_time(tmp_path):
    cell = run_cell(CELLS["hooks"])
    shown = "print(outputs.dtype, torch.fx.experimental._config.use_duck_shape, backend(1), flush=True)"
    steps = [CALL, Step("run", shown), Step("run", "time.sleep(60)")]
    with torch.autocast("cpu"), torch.fx.experimental._config.patch(use_duck_shape=False):
        options = {"imports": "import time", "timeout": 8, "backend": lambda x: x + 1}
        script_for(cell.model, [cell.args], steps=steps, stage="timeout", **options).write(tmp_path)
    ended = subprocess.run([sys.executable, "-I", tmp_path / "repro.py"], capture_output=True, text=True)
    assert (ended.returncode, ended.stdout) == (1, "torch.bfloat16 False 2\n") and "Timeout (" in ended.stderr


def test_a_librarys_table_is_imported_and_not_written_out(tmp_path):
    cell = run_cell("""
        from torch.utils._pytree import SUPPORTED_NODES
        @torch.library.custom_op("awkward::tabled", mutates_args=())
        def tabled(x: torch.Tensor) -> torch.Tensor:
            return x * len(SUPPORTED_NODES)
        model = lambda x: tabled(x)
    """)
    model, args = rebuilt(cell.model, cell.args, tmp_path)
    assert torch.equal(model(*args), cell.args[0] * len(cell.SUPPORTED_NODES))
    assert "from torch.utils._pytree import SUPPORTED_NODES" in (tmp_path / "repro.py").read_text()


def test_code_without_source_is_an_obstacle(tmp_path):
    script = script_for(eval("lambda x: x"), [(torch.ones(1),)])
    assert script.obstacle == "the source of <lambda> cannot be found"
    with pytest.raises(SystemExit, match="cannot stand alone"):
        exec(script.text(), {})
