"""Export with `dynamic_shapes` in every form that `torch.export` and `torch.onnx.export` take, and for caches."""

from __future__ import annotations

import contextlib
import inspect
import warnings
from collections.abc import Iterator, Mapping
from typing import Any

import torch
from torch.utils import _pytree

from .modules import is_object, signature_of, taken_apart


def export(module: torch.nn.Module, args: tuple, kwargs: dict, dynamic_shapes: Any) -> torch.export.ExportedProgram:
    """`torch.export.export`, with the axes dynamic that `torch.onnx.export` would make so.

    `dynamic_shapes` is as `spelled_out` gives it. An axis may have a string for a name, and an example size of 1.
    """
    if not dynamic_shapes:
        return torch.export.export(module, args, kwargs)
    shapes = _pytree.tree_map_only(str, lambda _: torch.export.Dim.DYNAMIC, dynamic_shapes)
    given = signature_of(module).bind(*args, **kwargs).arguments
    is_short = _has_short_axis(given if isinstance(shapes, dict) else list(given.values()), shapes)
    with _rnns_as_loops(), torch.fx.experimental._config.patch(backed_size_oblivious=is_short):
        return torch.export.export(module, args, kwargs, dynamic_shapes=shapes)


@contextlib.contextmanager
def _rnns_as_loops() -> Iterator[None]:
    """Torch's usual way to find the result's size unrolls the steps, which fixes their number."""
    from torch.export import _patches

    with contextlib.ExitStack() as stack:
        for op in (torch.ops.aten.gru.input, torch.ops.aten.lstm.input):  # They remember the kernel last used.
            op._dispatch_cache.clear()
            stack.callback(op._dispatch_cache.clear)
        stack.enter_context(warnings.catch_warnings())
        warnings.filterwarnings("ignore", "_check_is_size")
        stack.enter_context(_patches.register_gru_while_loop_decomposition())
        stack.enter_context(_patches.register_lstm_while_loop_decomposition())
        yield


def _has_short_axis(value: Any, spec: Any) -> bool:
    """Whether an axis that is to be dynamic has the size 0 or 1, which export would otherwise take to be fixed."""
    if isinstance(value, torch.Tensor):
        axes = spec.items() if isinstance(spec, dict) else enumerate(spec) if isinstance(spec, (list, tuple)) else ()
        sizes = dict(enumerate(value.shape))
        return any(sizes.get(axis, 2) < 2 and not _is_static(dim) for axis, dim in axes)
    if isinstance(value, Mapping) and isinstance(spec, dict):
        return any(_has_short_axis(item, spec.get(key)) for key, item in value.items())
    if not isinstance(spec, (list, tuple)):
        return False
    children = _pytree.tree_leaves(value, is_leaf=lambda each: each is not value)
    return any(map(_has_short_axis, children, spec))


def _is_static(dim: Any) -> bool:
    return dim is None or isinstance(dim, int) or dim == torch.export.Dim.STATIC


def spelled_out(model: Any, args: tuple, kwargs: dict, dynamic_shapes: Any) -> Any:
    """`dynamic_shapes` as an exporter needs it for this call, inside `containers`. Raises ValueError on a misfit.

    Arguments that a dict leaves out are static, and those of `*args` may stand among the others.
    For an object, such as a cache, it takes one dict of axes for all its tensors, a dict by attribute, or lists with
    an entry for each tensor.
    """
    if hasattr(dynamic_shapes, "dynamic_shapes"):  # A ShapesCollection, or AdditionalInputs.
        return dynamic_shapes.dynamic_shapes(model, args, kwargs)
    if not dynamic_shapes or not isinstance(dynamic_shapes, (dict, list, tuple)):
        return dynamic_shapes
    signature = signature_of(model)
    given = signature.bind(*args, **kwargs).arguments
    rest = next((name for name in given if signature.parameters[name].kind is inspect.Parameter.VAR_POSITIONAL), None)
    if isinstance(dynamic_shapes, dict):
        specs = dynamic_shapes
    elif rest and len(dynamic_shapes) == len(args) + len(kwargs) and _is_axes(dynamic_shapes[len(args) - 1]):
        each = iter(dynamic_shapes)
        specs = {
            name: tuple(next(each) for _ in value) if name == rest else next(each) for name, value in given.items()
        }
    elif len(dynamic_shapes) == len(given):
        specs = dict(zip(given, dynamic_shapes))  # noqa: B905
    else:
        raise ValueError(f"it has {len(dynamic_shapes)} entries, for the arguments {', '.join(given)}")
    if unknown := [name for name in specs if name not in given]:
        raise ValueError(f"it names {unknown[0]!r}, but the arguments are {', '.join(given)}")
    found = {name: _for_argument(value, specs.get(name), name) for name, value in given.items()}
    return found if isinstance(dynamic_shapes, dict) else tuple(found.values())


def _for_argument(value: Any, spec: Any, place: str) -> Any:
    if is_object(value):
        return _for_parts(taken_apart(value)[0], spec, place)
    if _pytree.tree_is_leaf(value):
        return spec
    node = _pytree.SUPPORTED_NODES[_pytree._get_node_type(value)]
    children, context = node.flatten_fn(value)
    is_builtin = node.type in _pytree.BUILTIN_TYPES
    if spec is None or (isinstance(spec, dict) and _is_axes(spec) and not isinstance(value, dict)):
        specs = [spec] * len(children)
    elif is_builtin and isinstance(value, dict) and isinstance(spec, dict) and spec.keys() <= value.keys():
        specs = [spec.get(key) for key in value]
    elif isinstance(spec, (list, tuple)) and len(spec) == len(children):
        specs = list(spec)
    else:
        return spec  # Export says what is wrong with it.
    found = [_for_argument(child, each, place) for child, each in zip(children, specs)]  # noqa: B905
    return node.unflatten_fn(found, context) if is_builtin else found


def _for_parts(parts: Mapping[str, Any], spec: Any, place: str) -> list[Any]:
    """An entry for each of an object's parts."""
    ranks = {name: part.dim() for name, part in parts.items() if isinstance(part, torch.Tensor) and part.dim()}
    if spec is None:
        found = {}
    elif isinstance(spec, dict) and _is_axes(spec):
        found = {name: spec for name, rank in ranks.items() if max(spec, default=0) < rank}
    elif isinstance(spec, dict):
        found = {}
        for key, each in spec.items():
            inside = {name: part for name, part in parts.items() if f"{name}_".startswith(f"{key}_")}
            if not inside:
                raise ValueError(f"{place} has no {key!r}; it has {', '.join(parts)}")
            found.update(zip(inside, _for_parts(inside, each, f"{place}.{key}")))  # noqa: B905
    else:
        specs = _pytree.tree_leaves(spec, is_leaf=_is_axes)
        names = parts if len(specs) == len(parts) else ranks
        if len(specs) != len(names):
            raise ValueError(f"it has {len(specs)} entries for {place}, whose tensors are {', '.join(ranks)}")
        found = dict(zip(names, specs))  # noqa: B905
    return [found.get(name) for name in parts]


def _is_axes(spec: Any) -> bool:
    """Whether it is the entry for one tensor."""
    if isinstance(spec, dict):
        return all(isinstance(axis, int) for axis in spec)
    if isinstance(spec, (list, tuple)):
        return not any(isinstance(dim, (dict, list, tuple)) for dim in spec) and any(dim is not None for dim in spec)
    return spec is None
