"""The code that applies a patch to a PyTorch model. It is quoted to the user, and runs only from that quotation.

A table has an entry `(op, rewrite, where)` for each change. `where` is None for every call of the op, a dtype for
those with such an operand, or a set that numbers them from 0. Calls of all overloads of the op count.
"""

from __future__ import annotations

import copy
import functools
import types
from typing import Any

import torch


class Rewritten(torch.nn.Module):
    """Takes the place of a layer that has no weights."""

    def __init__(self, layer: Any, rewrite: Any) -> None:
        super().__init__()
        self.layer, self.rewrite, self.training = layer, rewrite, layer.training

    def forward(self, input: Any) -> Any:
        result = self.rewrite(input)
        return self.layer(input) if result is NotImplemented else result


def swapped(model: Any, path: str, rewrite: Any) -> Any:
    """A copy of the model, which shares its weights, with `rewrite` in place of the layer at `path`."""
    if not path:
        return Rewritten(model, rewrite)
    name, _, rest = path.partition(".")
    model = copy.copy(model)
    model._modules = {**model._modules, name: swapped(model._modules[name], rest, rewrite)}
    return model


def rewritten(op: Any, rewrite: Any) -> Any:
    """A function to call in the op's place. Like torch's own, it takes numbers where the op takes a list."""
    slots = [each for each in op._schema.arguments if not each.kwarg_only]
    defaults = [(each.name, each.default_value) for each in slots]
    lengths = [each.N or 1 if "List" in str(each.type) else 0 for each in slots]
    takes_op, writes = rewrite.__code__.co_varnames[:1] == ("op",), op._schema.is_mutable
    sequence = getattr(torch.return_types, op._opname, tuple)

    def listed(value: Any, length: int) -> Any:
        if not length or value is None:
            return value
        return list(value) if isinstance(value, list | tuple) else [value] * length

    def call(*given: Any, **kwargs: Any) -> Any:
        if len(given) > len(defaults):
            given = (*given[: len(defaults) - 1], given[len(defaults) - 1 :])
        rest = [kwargs.pop(name, default) for name, default in defaults[len(given) :]]
        args = list(map(listed, [*given, *rest], lengths))
        result = rewrite(op, *args, **kwargs) if takes_op else rewrite(*args, **kwargs)
        if result is NotImplemented:
            return op(*args, **kwargs)
        if isinstance(result, list | tuple):
            return sequence(tuple(result))
        return args[0].copy_(result) if writes and not takes_op else result

    return call


def chosen(changes: Any, name: str, counts: Any, operands: Any) -> Any:
    """Count a call of the op of that name, and give the function to call in its place, if there is one."""
    if not any(op == name for op, _, _ in changes):
        return None
    number = counts[name] = counts.get(name, -1) + 1
    dtypes = [getattr(each, "dtype", None) for each in torch.utils._pytree.tree_leaves(operands)]
    for op, function, where in changes:
        if op == name and (where is None or (number in where if isinstance(where, set) else where in dtypes)):
            return function
    return None


def transparent_layers(ops: Any) -> Any:
    """Copies of the functions of `torch.nn.functional` that call these ops, which let a mode see that they do."""
    scope = {name: each for name, each in vars(torch.nn.functional).items() if name != "__name__"}
    scope.update({name: lambda *_: False for name in scope if name.startswith("has_torch_function")})
    layers = [each for each in scope.values() if isinstance(each, types.FunctionType)]
    layers = [each for each in layers if "handle_torch_function" in each.__code__.co_names]
    callers = [each for each in layers if not ops.isdisjoint(each.__code__.co_names)]
    return {each.__name__: types.FunctionType(each.__code__, scope, None, each.__defaults__) for each in callers}


class Rewriting(torch.overrides.TorchFunctionMode):
    """In this block, rewrites are called in place of their ops. Compilers and exporters trace through it."""

    def __init__(self, changes: Any, layers: Any) -> None:
        self.changes, self.layers = changes, layers
        self.counts: dict[str, int] = {}

    def __torch_function__(self, func: Any, _: Any, args: Any = (), kwargs: Any = None) -> Any:
        name = f"{getattr(func, '__name__', '')}"
        if name in self.layers and isinstance(func, types.FunctionType):
            with self:
                return self.layers[name](*args, **(kwargs or {}))
        return (chosen(self.changes, name, self.counts, (args, kwargs)) or func)(*args, **(kwargs or {}))


def with_rewrites(model: Any, table: Any) -> Any:
    """A module of a subclass, which shares the model's weights; or for a function, another function."""
    changes = [(op._opname, rewritten(op, each), where) for op, each, where in table]
    layers = transparent_layers({name for name, _, _ in changes})
    original = type(model).forward if isinstance(model, torch.nn.Module) else model

    @functools.wraps(original)
    def forward(*args: Any, **kwargs: Any) -> Any:
        with Rewriting(changes, layers):
            return original(*args, **kwargs)

    if not isinstance(model, torch.nn.Module):
        return forward
    patched: Any = object.__new__(type(type(model).__name__, (type(model),), {"forward": forward}))
    vars(patched).update(vars(model), **{name: copy.copy(vars(model)[name]) for name in vars(torch.nn.Module())})
    return patched


def exported_with_rewrites(model: Any, table: Any, args: Any, kwargs: Any, dynamic_shapes: Any) -> Any:
    """The model's exported graph as a module, which shares its weights and calls the rewrites."""
    changes = [(op._opname, rewritten(op, each), where) for op, each, where in table]
    counts: dict[str, int] = {}
    module = torch.export.export(model, args, kwargs, dynamic_shapes=dynamic_shapes).module()

    def edit(owner: Any) -> None:
        for node in owner.graph.nodes:
            if node.op == "get_attr" and isinstance(getattr(owner, node.target, None), torch.fx.GraphModule):
                edit(getattr(owner, node.target))
            operands = [each.meta.get("val") for each in node.all_input_nodes]
            node.target = chosen(changes, getattr(node.target, "_opname", ""), counts, operands) or node.target
        owner.recompile()

    edit(module)
    del module.train, module.eval
    return module.train(model.training)
