"""Each node knows its module and the line of the user's code."""

import collections
import linecache

import torch
from IPython.core.compilerop import CachingCompiler
from torch import nn

import irrun
from formats.zoo import Fn, assert_same, randn


def helper(x):
    return x.tanh()


class Block(nn.Module):
    def __init__(self):
        super().__init__()
        self.linear = nn.Linear(3, 3)

    def forward(self, x):
        y = self.linear(x)
        return helper(y)


class Model(nn.Module):
    def __init__(self):
        super().__init__()
        self.blocks = nn.ModuleList([Block(), Block()])

    def forward(self, x):
        def otherwise(y):
            return y.cos()

        x = self.blocks[0](x)
        return torch.cond(x.sum() > 0, self.blocks[1], otherwise, (x,))


def origins(program):
    return [(node.origin.module, node.origin.module_type, node.origin.code) for node in program.entry.walk()]


def test_modules_helpers_and_branches(tmp_path):
    program = irrun.load(Model(), randn(3))
    branch = ("", "Model", "return torch.cond(x.sum() > 0, self.blocks[1], otherwise, (x,))")
    assert origins(program) == [
        ("blocks.0.linear", "Linear", "y = self.linear(x)"),
        ("blocks.0", "Block", "return x.tanh()"),
        *[branch] * 3,
        ("blocks.1.linear", "Linear", "y = self.linear(x)"),
        ("blocks.1", "Block", "return x.tanh()"),
        ("", "Model", "return y.cos()"),
    ]
    for origin in (node.origin for node in program.entry.walk()):
        assert (origin.file, linecache.getline(__file__, origin.line).strip()) == (__file__, origin.code)
    program.save(tmp_path / "model.pt2")
    assert origins(irrun.load(tmp_path / "model.pt2")) == origins(program)


def test_a_program_that_the_user_exported_knows_its_forward_lines():
    exported = torch.export.export(Block(), (randn(3),))
    expected = [("linear", "Linear", "y = self.linear(x)"), ("", "Block", "return helper(y)")]
    assert origins(irrun.load(exported)) == expected
    assert [code for *_, code in origins(irrun.load(exported.module()))] == [code for *_, code in expected]


def test_a_model_defined_in_a_cell():
    compiler, scope = CachingCompiler(), {"torch": torch}  # IPython's: the text of a cell is in no file.
    cells = [
        "\ndef twice(x):\n    return x * 2",
        "class M(torch.nn.Module):\n    forward = lambda _, x: twice(x).sin()",
    ]
    for number, cell in enumerate(cells):
        exec(compile(cell, compiler.cache(cell, number), "exec"), scope)
    first, second = (node.origin for node in irrun.load(scope["M"](), randn(2)).nodes)
    assert (first.line, first.code) == (3, "return x * 2")
    assert (second.line, second.code) == (2, "forward = lambda _, x: twice(x).sin()")


def test_hostile_names_stay_text(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    name = "a\"'\\\nopen('marker', 'w')\r<img src=x onerror=alert(1)>; #"
    layer = type(name, (nn.Linear,), {})(3, 3)
    model, x = nn.Sequential(collections.OrderedDict({name: layer})), randn(3)
    program = irrun.load(model, x)
    assert (program.nodes[0].origin.module, program.nodes[0].origin.module_type) == (name, name)

    scope = {}
    exec(program.to_text(), scope)
    assert_same(scope["Model"](layer.weight, layer.bias)(x), [model(x)])
    program.save("model.pt2")
    torch.export.save(torch.export.export(model, (x,)), "direct.pt2")
    for file in ("model.pt2", "direct.pt2"):
        assert_same(irrun.run(file).outputs, [model(x)])
    keyed = irrun.load(Fn(lambda inputs: inputs[name] + 1), ({name: x},))
    assert keyed.entry.inputs[0].name.isidentifier()
    assert not (tmp_path / "marker").exists()
