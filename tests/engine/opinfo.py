"""Run torch's OpInfo samples through `irrun.run`, and judge the results against eager PyTorch."""

import logging
import random
import warnings
from dataclasses import dataclass, field

import numpy as np
import torch
from torch.utils import _pytree

import irrun
from engine.opinfo_invariants import invariants
from gpu import switch
from irrun._graph.torch_tensors import to_numpy
from planted import to_torch

DTYPES = ("float32", "int64", "bfloat16")
SAMPLES = 5

# (relative, absolute). Integers and booleans must be equal.
TOLERANCES = {
    "float64": (1e-7, 1e-7),
    "complex128": (1e-7, 1e-7),
    "float32": (1e-5, 1e-5),
    "complex64": (1e-5, 1e-5),
    "float16": (1e-3, 1e-5),
    "complex32": (1e-3, 1e-5),
    "bfloat16": (1.6e-2, 1e-5),
}
# Where the two disagree, float64 decides: our error may be this many times eager's own.
ERROR_RATIO = 4

# The engine leaves a choice among equal elements to torch, which on a GPU makes another.
_TIES = ("sort", "argsort", "mode")

# An entry takes the first of these that any of its samples has.
STATUSES = ("WRONG", "error", "delegated", "not exportable", "native", "no ops", "no samples")


@dataclass
class Result:
    status: str
    detail: str = ""
    delegated: set = field(default_factory=set)
    decomposed: set = field(default_factory=set)
    arbitrated: int = 0  # Samples that differ from eager and were accepted against float64.
    samples: int = 0  # Samples that ran.


class Call(torch.nn.Module):
    """One sample as a module. It returns its inputs too, so that writes to them are compared."""

    def __init__(self, function, leaves, structure):
        super().__init__()
        self.call = lambda tensors: _call(function, leaves, structure, tensors)

    def forward(self, *tensors):
        return self.call(tensors), tensors


def _call(function, leaves, structure, tensors):
    given = iter(tensors)
    leaves = [next(given) if isinstance(leaf, torch.Tensor) else leaf for leaf in leaves]
    args, kwargs = _pytree.tree_unflatten(leaves, structure)
    return function(*args, **kwargs)


@dataclass
class Case:
    """An exported sample with eager's answers; `exact` is the answer in float64, where the op has one."""

    program: irrun.Program
    args: tuple
    kwargs: dict
    expected: list
    exact: list | None
    values_defined: bool
    module: Call


def entries():
    from torch.testing._internal.common_methods_invocations import op_db

    return op_db


def supports(entry, dtype):
    return getattr(torch, dtype) in entry.supported_dtypes("cpu")


def check(entry, dtype, count=SAMPLES):
    """The result for one entry in one dtype."""
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        return merge(
            [case if isinstance(case, Result) else judge(entry.full_name, case) for case in cases(entry, dtype, count)]
        )


def merge(results):
    worst = min(results, key=lambda result: STATUSES.index(result.status), default=Result("no samples"))
    return Result(
        worst.status,
        worst.detail,
        set().union(*(result.delegated for result in results)),
        set().union(*(result.decomposed for result in results)),
        sum(result.arbitrated for result in results),
        sum(result.samples for result in results),
    )


def cases(entry, dtype, count=SAMPLES):
    """For each of the first samples a `Case`, or the `Result` that says why there is none."""
    torch.manual_seed(0)
    random.seed(0)
    np.random.seed(0)
    try:
        # Exhaust the generator: a suspended one may hold a `no_grad` block, and leave it in the middle of an export.
        samples = list(entry.sample_inputs("cpu", getattr(torch, dtype)))[:count]
    except Exception as error:
        return [Result("no samples", _line(error))]
    return [_case(entry, sample) for sample in samples]


def drawn(rng, names=None):
    """In random order, for each entry that exports in float32: its name, and the program of one of its samples."""
    chosen = [each for each in entries() if supports(each, "float32") and (not names or each.full_name in names)]
    for entry in rng.sample(chosen, len(chosen)):
        usable = [each for each in cases(entry, "float32", 3) if isinstance(each, Case) and each.values_defined]
        if usable:
            call, tensors = usable[-1].module.call, _tensors(usable[-1].args, usable[-1].kwargs)
            yield entry.full_name, irrun.load(lambda *given, call=call: call(given), tuple(x.detach() for x in tensors))


def _case(entry, sample):
    args, kwargs = (sample.input, *sample.args), dict(sample.kwargs)
    leaves, structure = _pytree.tree_flatten((args, kwargs), lambda leaf: isinstance(leaf, torch.Size))
    module = Call(entry.op, leaves, structure)
    tensors = tuple(leaf.detach() for leaf in leaves if isinstance(leaf, torch.Tensor))
    logging.disable(logging.CRITICAL)
    try:
        program = irrun.load(module, tensors)
    except irrun.IrrunError as error:
        program = Result("not exportable", _line(error).removeprefix("torch.export cannot capture Call with these "))
    finally:
        logging.disable(logging.NOTSET)
    if isinstance(program, irrun.Program) and (failure := _fails_its_own_assertion(program, module, tensors)):
        program = Result("not exportable", failure)
    exact = _in_float64(entry.op, leaves, structure)
    try:
        with torch.no_grad():
            outputs = module(*tensors)
    except Exception as error:
        return Result("no samples", f"eager fails: {_line(error)}")
    if isinstance(program, Result):
        return program
    try:
        expected = _arrays(outputs)
    except irrun.IrrunError as error:
        return Result("not exportable", _line(error))
    uninitialised = getattr(entry, "has_nondeterministic_output", "empty" in entry.name)  # Torch 2.11 lacks it.
    uninitialised = uninitialised or entry.name in ("resize_", "resize_as_")
    is_random = any(node.unstable == "random" for node in program.nodes)
    return Case(program, args, kwargs, expected, exact, not uninitialised and not is_random, module)


def _fails_its_own_assertion(program, module, tensors):
    """Export bounds the sizes that depend on data, and a wrong bound stops the program in PyTorch itself."""
    if not any(node.op == "aten._assert_scalar.default" for node in program.nodes):
        return ""
    try:
        torch.export.export(module, tensors).module()(*(tensor.clone() for tensor in tensors))
    except RuntimeError as error:
        return f"the exported program fails in PyTorch: {_line(error)}"
    return ""


def _in_float64(function, leaves, structure):
    def wide(leaf):
        if isinstance(leaf, torch.Tensor):
            return leaf.detach().to(wide(leaf.dtype), copy=True)
        if isinstance(leaf, torch.dtype) and (leaf.is_floating_point or leaf.is_complex):
            return torch.complex128 if leaf.is_complex else torch.float64
        return leaf

    torch.set_default_dtype(torch.float64)
    try:
        leaves = list(map(wide, leaves))
        with torch.no_grad():
            return _arrays(Call(function, leaves, structure)(*(x for x in leaves if isinstance(x, torch.Tensor))))
    except Exception:
        return None
    finally:
        torch.set_default_dtype(torch.float32)


def _arrays(outputs):
    leaves = [leaf for leaf in _pytree.tree_leaves(outputs) if isinstance(leaf, torch.Tensor | int | float)]
    return [np.array(leaf) for leaf in to_numpy(leaves)]


def _tensors(args: tuple, kwargs: dict) -> list[torch.Tensor]:
    return [leaf for leaf in _pytree.tree_leaves((args, kwargs)) if isinstance(leaf, torch.Tensor)]


def judge(name, case):
    try:
        trace = irrun.run(case.program)
    except Exception as error:
        return Result("error", " ".join(str(error).split()) or repr(error))
    steps = [inner for outer in trace._steps for inner in outer.walk()]
    delegated, decomposed = ({step.op for step in steps if step.how == how} for how in ("delegated", "decomposed"))
    result = Result("delegated" if delegated else "native" if steps else "no ops", "", delegated, decomposed, 0, 1)
    actual, expected, exact = trace.outputs, case.expected, case.exact
    if name in _TIES and delegated and not trace._fallbacks and (place := switch.torch_place()) != "cpu":
        expected = _arrays(case.module(*(x.to(place) for x in _tensors(case.args, case.kwargs))))
    difference = _type_difference(actual, expected)
    if not difference and case.values_defined:
        if name in invariants:
            actual, expected, exact = (
                each and _arrays(invariants[name](to_torch(each), *case.args, **case.kwargs))
                for each in (actual, expected, exact)
            )
        difference = value_difference(actual, expected)
        if difference and exact is not None and not value_difference(actual, expected, exact):
            difference, result.arbitrated = "", 1
    if difference:
        result.status, result.detail = "WRONG", f"{difference}; ops {', '.join(dict.fromkeys(s.op for s in steps))}"
    return result


def _type_difference(actual, expected):
    ours, theirs = ([f"{array.dtype.name}{list(array.shape)}" for array in each] for each in (actual, expected))
    return "" if ours == theirs else f"got {ours}, expected {theirs}"


def value_difference(actual, expected, exact=None):
    """The first disagreement in words, or nothing. `exact` excuses floats that are about as accurate as eager's."""
    for index, (ours, theirs) in enumerate(zip(actual, expected, strict=True)):
        if theirs.dtype.name in TOLERANCES:
            tolerance = TOLERANCES[theirs.dtype.name]
            bad = _errors(ours, theirs, *tolerance) > 1
            if exact is not None and len(exact) == len(expected) and exact[index].shape == theirs.shape:
                eagers = _errors(theirs, exact[index], *tolerance)
                allowed = max(1, ERROR_RATIO * eagers.max(initial=0, where=np.isfinite(eagers)))
                bad &= _errors(ours, exact[index], *tolerance) > allowed
        else:
            bad = ours != theirs
        if bad.any():
            at = tuple(map(int, np.argwhere(bad)[0]))
            return f"output {index} at {at} is {ours[at]}, expected {theirs[at]} ({bad.sum()} of {bad.size} differ)"
    return ""


def _errors(actual, expected, relative, absolute):
    """Errors in units of the tolerance; infinite where a NaN or an infinity is not matched."""
    actual, expected = (
        x.astype(np.complex128 if "complex" in x.dtype.name else np.float64) for x in (actual, expected)
    )
    with np.errstate(all="ignore"):
        errors = np.abs(actual - expected) / (absolute + relative * np.abs(expected))
    same = (actual == expected) | (np.isnan(actual) & np.isnan(expected))
    return np.where(same, 0, np.where(np.isnan(errors), np.inf, errors))


def _line(error):
    return next(iter(str(error).strip().splitlines()), type(error).__name__)[:200]
