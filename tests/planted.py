"""Backends with planted faults, and small models to try them on."""

import os
import time

import torch
from torch import nn

aten = torch.ops.aten


class Lambda(nn.Module):
    def __init__(self, function):
        super().__init__()
        self.function = function

    def forward(self, *args):
        return self.function(*args)


class Unary(Lambda):
    def forward(self, x):
        return self.function(x)


def chain(*middle, layers=4, width=4):
    """Linear and Tanh layers on both sides of `middle`."""
    torch.manual_seed(0)

    def side():
        return [each for _ in range(layers) for each in (nn.Linear(width, width), nn.Tanh())]

    middle = [each if isinstance(each, nn.Module) else Unary(each) for each in middle]
    return nn.Sequential(*side(), *middle, *side()).eval(), (torch.randn(2, width),)


@torch.library.custom_op("irrun_tests::triple", mutates_args=())
def triple(x: torch.Tensor) -> torch.Tensor:
    return x * 3


@triple.register_fake
def _(x):
    return torch.empty_like(x)


def to_torch(arrays):
    """Tensors on the same memory, with the same strides and sharing."""
    from irrun._graph.torch_tensors import Bridge

    return list(map(Bridge().to_torch, arrays))


def targets(program):
    modules = [each for each in program.modules() if isinstance(each, torch.fx.GraphModule)]
    return [node.target for module in modules for node in module.graph.nodes]


def faulty(program, example_inputs):
    """One backend with a fault of each stage, each set off by a different op."""
    ops = targets(program)
    if aten.sinh.default in ops:
        raise NotImplementedError(f"no lowering, after {len(ops)} nodes")
    if aten.asinh.default in ops:
        os.write(2, b"native.cc:12] Check failed: rank == 7\n")
        os.abort()
    if aten.atan.default in ops:
        time.sleep(3600)
    for module in program.modules():
        if isinstance(module, torch.fx.GraphModule):
            for node in module.graph.find_nodes(op="call_function", target=aten.cos.default):
                node.target = aten.sin.default
            module.recompile()

    def run(*inputs):
        if aten.cosh.default in ops:
            raise RuntimeError(f"kernel fault at 0x{id(program):x} on shape {list(inputs[0].shape)}")
        return program(*inputs)

    return run


def without_clones(program, _):
    for node in program.graph.find_nodes(op="call_function", target=torch.ops.aten.clone.default):
        node.target, node.kwargs = torch.ops.aten.alias.default, {}
    program.recompile()
    return program
