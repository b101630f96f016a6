"""The code that applies a patch to a PyTorch model. It is quoted to the user, and runs only from that quotation.

A table has an entry `(op, rewrite, where)` for each change. `where` is None for every call of the op, a dtype for
those with such an operand, or a set that numbers the calls from 0.
"""

from __future__ import annotations

import functools
import types
from typing import Any

import torch


def rewritten(op: Any, rewrite: Any) -> Any:
    """A function to call in the op's place."""
    takes_op = rewrite.__code__.co_varnames[:1] == ("op",)
    copies_back = op._schema.is_mutable and not takes_op
    sequence = getattr(torch.return_types, op._opname, tuple)

    def call(*args: Any, **kwargs: Any) -> Any:
        result = rewrite(op, *args, **kwargs) if takes_op else rewrite(*args, **kwargs)
        if result is NotImplemented:
            return op(*args, **kwargs)
        if isinstance(result, list | tuple):
            return sequence(tuple(result))
        return args[0].copy_(result) if copies_back else result

    return call


def is_at(where: Any, number: int, args: Any) -> bool:
    """Whether a change applies to the call of this number: all do for None, and those with an operand of a dtype."""
    if isinstance(where, torch.dtype):
        return any(getattr(each, "dtype", None) == where for each in torch.utils._pytree.tree_leaves(args))
    return where is None or number in where


def in_schema_order(schema: Any, args: Any, kwargs: Any) -> Any:
    """The arguments of a torch function as one of its op's overloads takes them, or None if they are another's."""
    names = [name for name, _, _, is_keyword, _ in schema if not is_keyword]
    if len(args) > len(names) > 0 and schema[len(names) - 1][1].startswith("List"):  # As in x.permute(1, 0).
        args = (*args[: len(names) - 1], args[len(names) - 1 :])
    given = {**dict(zip(names, args, strict=False)), **kwargs}
    if "input" in given and "input" not in names:
        given["self"] = given.pop("input")
    found: tuple[list[Any], dict[str, Any]] = [], {}
    for name, kind, length, is_keyword, default in schema:
        if is_keyword and name not in given:
            continue
        value = given.pop(name, default)
        if value is None and "Optional" not in kind:
            value = default
        if "List" in kind and value is not None and value is not Ellipsis:
            value = list(value) if isinstance(value, list | tuple) else [value] * length
        if value is Ellipsis or (isinstance(value, torch.Tensor | list | tuple) and kind in ("int", "number", "bool")):
            return None
        if is_keyword:
            found[1][name] = value
        else:
            found[0].append(value)
    return None if given or len(args) > len(names) else found


def by_function(table: Any) -> Any:
    """For each of torch's functions that may call an op of the table: the op, its schema, and its changes."""
    found: dict[Any, Any] = {}
    homes = (torch, torch.Tensor, torch._C._nn, torch._C._linalg, torch._C._special, torch._C._fft)
    for op in dict.fromkeys(op for op, _, _ in table):
        changes = [(rewritten(op, rewrite), where) for each, rewrite, where in table if each is op]
        schema = [
            (a.name, str(a.type), a.N or 1, a.kwarg_only, a.default_value if a.has_default_value() else ...)
            for a in op._schema.arguments
        ]
        for function in {op, *(getattr(home, op._opname, op) for home in homes)}:
            if not isinstance(function, types.FunctionType):
                found.setdefault(function, []).append((str(op), schema, changes))
    return found


def see_through() -> Any:
    """Copies of the functions of `torch.nn.functional` that show a mode the ops that they call, and not themselves."""
    scope = dict(vars(torch.nn.functional))
    checks = {name: lambda *_: False for name in scope if name.startswith("has_torch_function")}
    scope.update(checks, __name__=__name__)
    copies = {}
    for function in vars(torch.nn.functional).values():
        if isinstance(function, types.FunctionType) and checks.keys() & function.__code__.co_names:
            copies[function] = types.FunctionType(function.__code__, scope, None, function.__defaults__)
            copies[function].__kwdefaults__ = function.__kwdefaults__
    return copies


class Rewriting(torch.overrides.TorchFunctionMode):
    """In this block, rewrites are called in place of their ops. Compilers and exporters trace through it."""

    def __init__(self, functions: Any, copies: Any) -> None:
        super().__init__()
        self.functions, self.copies, self.calls = functions, copies, {}

    def __torch_function__(self, func: Any, _: Any, args: Any = (), kwargs: Any = None) -> Any:
        if func in self.copies:
            with self:
                return self.copies[func](*args, **(kwargs or {}))
        for op, schema, changes in self.functions.get(func, ()):
            if (call := in_schema_order(schema, args, kwargs or {})) is not None:
                number = self.calls[op] = self.calls.get(op, -1) + 1
                for rewrite, where in changes:
                    if is_at(where, number, call[0]):
                        return rewrite(*call[0], **call[1])
                break
        return func(*args, **(kwargs or {}))


def with_rewrites(model: Any, table: Any) -> Any:
    """A module of a subclass, which shares the model's weights; or for a function, another function."""
    functions, copies = by_function(table), see_through()
    original = type(model).forward if isinstance(model, torch.nn.Module) else model

    @functools.wraps(original)
    def forward(*args: Any, **kwargs: Any) -> Any:
        with Rewriting(functions, copies):
            return original(*args, **kwargs)

    if not isinstance(model, torch.nn.Module):
        return forward
    patched = object.__new__(type(type(model).__name__, (type(model),), {"forward": forward}))
    vars(patched).update(vars(model))
    return patched


def exported_with_rewrites(model: Any, table: Any, args: Any, kwargs: Any, dynamic_shapes: Any) -> Any:
    """The model's exported graph as a module, which shares its weights and calls the rewrites."""
    module, calls = torch.export.export(model, args, kwargs, dynamic_shapes=dynamic_shapes).module(), {}

    def edit(owner: Any) -> None:
        for node in owner.graph.nodes:
            if node.op == "get_attr" and isinstance(getattr(owner, node.target, None), torch.fx.GraphModule):
                edit(getattr(owner, node.target))
            number = calls[node.target] = calls.get(node.target, -1) + 1
            operands = [each.meta.get("val") for each in node.all_input_nodes]
            for op, rewrite, where in table:
                if node.target is op and is_at(where, number, operands):
                    node.target = rewritten(op, rewrite)
        owner.recompile()

    edit(module)
    del module.train, module.eval
    return module.train(model.training)
