"""Hold each rewrite of a PyTorch op to what it declares, with the op itself in eager as the oracle.

A sampler takes a `Draw` and gives the op's arguments: a tuple, or `call(*args, **kwargs)`. `maths.py` and
`windows.py` have one for each op.
"""

import functools
import inspect
import math
import operator
import random
import warnings
from dataclasses import dataclass

import pytest
import torch
from torch.utils import _pytree
from torch.utils._python_dispatch import TorchDispatchMode

from engine import opinfo
from irrun._dialects import rewrites
from irrun._dialects.aten.rewrites.arithmetic import EXPLICIT
from irrun._graph.torch_tensors import to_numpy
from irrun._runner.standalone import written_out
from irrun._verbs.work_around import patching
from irrun._verbs.work_around.code import imported

FLOATS = (torch.float32, torch.float32, torch.float64, torch.float16, torch.bfloat16)
INTEGERS = (torch.int64, torch.int32, torch.int8, torch.uint8)
NUMBERS = (*FLOATS, *INTEGERS)
DTYPES = (*NUMBERS, torch.bool)
SPECIAL = (math.nan, math.inf, -math.inf, 0.0, -0.0, 1.0, 1.0, -1.0)
LOSSY_TOLERANCE = 2e-2


class Draw(random.Random):
    """Seeded choices. The same seed with another `growth` gives the same attributes at other sizes."""

    def __init__(self, seed, *, special=False, growth=0):
        super().__init__(seed)
        self.special, self.growth = special, growth
        self.generator = torch.Generator().manual_seed(seed)

    def flag(self):
        return self.random() < 0.5

    def ints(self, count, low, high):
        return [self.randint(low, high) for _ in range(count)]

    def size(self, low=1, high=5):
        """A size that may be dynamic. One that must stay as it is comes from `randint`."""
        return self.randint(low, high) + self.growth

    def shape(self, rank, low=1, high=5):
        return [self.size(low, high) for _ in range(rank)]

    def axis(self, rank):
        return self.randrange(-max(rank, 1), max(rank, 1))

    def integers(self, shape, low, high, dtype=torch.int64):
        """A tensor of integers from `low` to `high`, both included."""
        return torch.randint(low, high + 1, tuple(shape), generator=self.generator).to(dtype)

    def tensor(self, shape, dtype=FLOATS, *, special=True):
        """`dtype` is one, or several to choose from. Some draws have NaN, infinities and ties, if `special` allows."""
        if not isinstance(dtype, torch.dtype):
            dtype = self.choice(dtype)
        if dtype == torch.bool:
            return self.integers(shape, 0, 1, dtype)
        if not (dtype.is_floating_point or dtype.is_complex):
            return self.integers(shape, -9 if dtype.is_signed else 0, 9, dtype)
        values = torch.randn(tuple(shape), dtype=dtype, generator=self.generator)
        if special and self.special:
            odd = torch.tensor(SPECIAL).to(dtype)[self.integers(shape, 0, len(SPECIAL) - 1)]
            values = torch.where(self.integers(shape, 0, 4) == 0, odd, values)
        return values


@dataclass
class Call:
    args: tuple
    kwargs: dict

    def __call__(self, function):
        return function(*self.args, **self.kwargs)

    def map(self, function):
        """The same call with `function` of each tensor."""
        return Call(*_pytree.tree_map_only(torch.Tensor, function, (self.args, self.kwargs)))

    @property
    def leaves(self):
        return _pytree.tree_leaves((self.args, self.kwargs))

    @property
    def tensors(self):
        return [leaf for leaf in self.leaves if isinstance(leaf, torch.Tensor)]


def call(*args, **kwargs):
    return Call(args, kwargs)


def overload(op):
    return operator.attrgetter(op)(torch.ops)


def own_rewrites(op):
    """Those that name the op, as against those declared by a pattern."""
    return [each for each in rewrites.rewrites_of(op) if op in each.ops]


def all_rewrites():
    rewrites.rewrites_of("aten.add.Tensor")
    return [each for each in rewrites._REWRITES if each.function.__module__.startswith("irrun._dialects.aten.")]


@functools.cache
def written_source():
    """All rewrites as one text, since a patch may hold any of them together; and the name of each in it."""
    functions = [each.function for each in all_rewrites()]
    text, names = written_out([*functions, *filter(inspect.isfunction, vars(patching).values())])
    return text, dict(zip(functions, names, strict=False))


@functools.cache
def _written_module():
    return imported(written_source()[0])


def pairs(samplers):
    """The parameters `op, rewrite, sampler` of a test."""
    return [
        pytest.param(op, each, sampler, id=f"{op.removeprefix('aten.')}-{each.function.__name__}")
        for op, sampler in samplers.items()
        for each in own_rewrites(op)
    ]


def function_of(op, rewrite):
    """The rewrite as a function of the op's arguments, from the source that a user gets."""
    function = getattr(_written_module(), written_source()[1][rewrite.function])
    return functools.partial(function, overload(op)) if function.__code__.co_varnames[0] == "op" else function


class _Recorder(TorchDispatchMode):
    """In inference mode it sees ops as an export does, and then also what composite ones are made of."""

    def __init__(self):
        super().__init__()
        self.calls = []

    def __torch_dispatch__(self, func, types, args=(), kwargs=None):
        self.calls.append((str(func), Call(args, kwargs or {})))
        composite = torch._C.DispatchKey.CompositeImplicitAutograd
        if not torch._C._dispatch_has_kernel_for_dispatch_key(func.name(), composite):
            return func(*args, **kwargs or {})
        with self:
            return func._op_dk(composite, *args, **kwargs or {})


def _recorded(arguments, function):
    with torch.inference_mode(), _Recorder() as recorder, warnings.catch_warnings(action="ignore"):
        arguments(function)
    return recorder.calls


def drawn(op, sampler, seed, **options):
    """Arguments as a graph would pass them (lists in full, trailing defaults left out), or None if the op refuses."""
    arguments = sampler(Draw(seed, **options))
    if not isinstance(arguments, Call):
        arguments = Call(tuple(arguments), {})
    try:
        with warnings.catch_warnings(action="ignore"):
            arguments.map(torch.clone)(overload(op))
        calls = _recorded(arguments.map(torch.clone), overload(op))
    except (RuntimeError, IndexError, ValueError):
        return None
    if calls and calls[0][0] == op and len(calls[0][1].tensors) == len(arguments.tensors):
        originals = iter(arguments.tensors)
        return calls[0][1].map(lambda _: next(originals))
    return arguments


def opinfo_calls(names, dtypes=(torch.float32,), count=60):
    """`(op, arguments)` for every op that torch's own samples of the OpInfo entries `names` come to."""
    for entry in opinfo.entries():
        if entry.name not in names:
            continue
        for dtype in set(dtypes) & set(entry.supported_dtypes("cpu")):
            samples = list(entry.sample_inputs("cpu", dtype))
            for sample in random.Random(0).sample(samples, min(count, len(samples))):
                for op, arguments in _recorded(call(sample.input, *sample.args, **sample.kwargs), entry.op):
                    yield op, arguments.map(torch.clone)


def _tensors(results):
    return [leaf for leaf in _pytree.tree_leaves(results) if isinstance(leaf, torch.Tensor)]


def _is_inexact(tensor):
    return tensor.is_floating_point() or tensor.is_complex()


def _widened(tensor):
    return tensor.to(torch.promote_types(tensor.dtype, torch.float64)) if _is_inexact(tensor) else tensor.clone()


def _assert_agree(actual, expected, rewrite, arguments, oracle=None):
    """`oracle` in float64 excuses an error that is about as small as eager's own."""
    actual, expected = _tensors(actual), _tensors(expected)
    if "leaves empty" in rewrite.caveat and len(expected) == 4:
        actual, expected = actual[:1], expected[:1]
    ours, theirs = ([(each.dtype, each.shape) for each in results] for results in (actual, expected))
    assert ours == theirs, f"got {ours}, expected {theirs} of {arguments}"
    if rewrite.lossy:
        torch.testing.assert_close(actual, expected, rtol=LOSSY_TOLERANCE, atol=LOSSY_TOLERANCE, equal_nan=True)
        return
    actual, expected = to_numpy(actual), to_numpy(expected)
    difference = opinfo.value_difference(actual, expected)
    if difference and oracle:
        difference = opinfo.value_difference(actual, expected, to_numpy(_tensors(arguments.map(_widened)(oracle))))
    assert not difference, f"{difference} of {arguments}"


def check_call(op, rewrite, arguments):
    """Compare on one call. False if the rewrite declines it."""
    given = arguments.map(torch.clone)
    actual = given(function_of(op, rewrite))
    if actual is NotImplemented:
        return False
    torch.testing.assert_close(given.tensors, arguments.tensors, rtol=0, atol=0, equal_nan=True, msg="operand written")
    _assert_agree(actual, arguments.map(torch.clone)(overload(op)), rewrite, arguments, overload(op))
    return True


def check_values(op, rewrite, sampler, count):
    """On `count` draws that it applies to. A rewrite with a caveat, or a lossy one, is spared the special values."""
    is_exact, applied = not (rewrite.caveat or rewrite.lossy), 0
    for seed in range(count * 30):
        arguments = drawn(op, sampler, seed, special=is_exact and applied % 2 == 1)
        applied += bool(arguments) and check_call(op, rewrite, arguments)
        if applied == count:
            return
    pytest.fail(f"it applied to only {applied} draws")


def _applying(op, rewrite, sampler, **options):
    """Seeds, and their arguments, that the op takes and the rewrite does not decline."""
    for seed in range(200):
        arguments = drawn(op, sampler, seed, **options)
        if arguments and arguments.map(torch.clone)(function_of(op, rewrite)) is not NotImplemented:
            yield seed, arguments


def _gradients(function, arguments):
    """Of a random weighting of the results, by each float operand. None if no result has a gradient."""
    arguments = arguments.map(lambda tensor: _widened(tensor).detach().requires_grad_(_is_inexact(tensor)))
    results = [each for each in _tensors(arguments(function)) if each.requires_grad]
    if not results:
        return None
    weights = [Draw(0).tensor(each.shape, each.dtype) for each in results]
    operands = [each for each in arguments.tensors if each.requires_grad]
    gradients = torch.autograd.grad(results, operands, weights, materialize_grads=True)
    return [each.clone().resolve_conj() for each in gradients]  # Torch keeps some zeros without memory.


def check_gradient(op, rewrite, sampler, count=3):
    """Compare gradients in float64, where the op has them."""
    for _, (_, arguments) in zip(range(count), _applying(op, rewrite, sampler, growth=1), strict=False):
        arguments = arguments.map(lambda tensor: _untied(tensor) if tensor.is_floating_point() else tensor)
        try:
            expected = _gradients(overload(op), arguments)
        except RuntimeError:  # No derivative, or none in float64.
            continue
        if expected is None or arguments.map(torch.clone)(function_of(op, rewrite)) is NotImplemented:
            continue
        actual = _gradients(function_of(op, rewrite), arguments) or [torch.zeros_like(each) for each in expected]
        _assert_agree(actual, expected, rewrite, arguments)


def _untied(tensor):
    """Narrow floats often tie, and at a tie any share of the gradient is right."""
    return tensor.double() * (1 - 1e-4 * Draw(1).tensor(tensor.shape, torch.float64).abs())


class _Traced(torch.nn.Module):
    """A call as a module. The integers at `symbolic` are read off the sizes of inputs, as in a dynamic graph."""

    MARGIN = 100  # Keeps those sizes clear of 0 and 1, which export holds fixed.

    def __init__(self, function, arguments, symbolic):
        super().__init__()
        leaves, self.structure = _pytree.tree_flatten((arguments.args, arguments.kwargs))
        self.places = [at for at, leaf in enumerate(leaves) if isinstance(leaf, torch.Tensor) or at in symbolic]
        self.fixed = [None if at in self.places else leaf for at, leaf in enumerate(leaves)]
        self.function, self.symbolic = function, symbolic

    def inputs(self, arguments):
        leaves = arguments.leaves
        return [
            torch.empty(leaves[at] + self.MARGIN) if at in self.symbolic else leaves[at].clone() for at in self.places
        ]

    def forward(self, inputs):
        leaves = list(self.fixed)
        for at, tensor in zip(self.places, inputs, strict=True):
            leaves[at] = tensor.shape[0] - self.MARGIN if at in self.symbolic else tensor
        args, kwargs = _pytree.tree_unflatten(leaves, self.structure)
        results = self.function(*args, **kwargs)
        if results is NotImplemented:
            raise _Declined
        return results


class _Declined(Exception):
    pass


def _exported(function, arguments, others=(), strict=False):
    """The graph's nodes, and the graph as a function of arguments. What differs in `others` is dynamic."""
    differs = [
        at
        for at, leaf in enumerate(arguments.leaves)
        if type(leaf) is int and any(other.leaves[at] != leaf for other in others)
    ]
    module = _Traced(function, arguments, differs)
    inputs = module.inputs(arguments)
    dynamic = [{} for _ in inputs]
    for other in others:
        for axes, ours, theirs in zip(dynamic, inputs, module.inputs(other), strict=True):
            axes.update(
                {axis: torch.export.Dim.AUTO for axis in range(ours.ndim) if ours.size(axis) != theirs.size(axis)}
            )
    program = torch.export.export(module, (inputs,), dynamic_shapes=(dynamic,), strict=strict)
    graph = program.module()
    return program.graph.nodes, lambda given: graph(module.inputs(given))


def check_export(op, rewrite, sampler, count=1, strict=False):
    """It exports without the op, but for plainer uses that it declines, and holds at other sizes unless `one_shape`.

    `strict` traces with Dynamo. A rewrite may decline dynamic sizes.
    """
    function = function_of(op, rewrite)
    checked = 0
    for seed, arguments in _applying(op, rewrite, sampler, growth=2):
        others = [] if rewrite.one_shape else _at_other_sizes(op, sampler, seed, arguments)
        try:
            nodes, run = _exported(function, arguments, others, strict)
        except (_Declined, torch._dynamo.exc.Unsupported):
            if not others:
                raise
            others = []
            nodes, run = _exported(function, arguments, strict=strict)
        for node in nodes:
            if str(node.target) == op:
                inner = Call(*torch.fx.map_arg((node.args, node.kwargs), lambda each: each.meta["val"]))
                if rewrite.title == EXPLICIT:  # It is there to keep the op, and change what that is given.
                    numbers = [each for each in inner.leaves if getattr(each, "dtype", None) != torch.bool]
                    assert len({(each.dtype, str(each.shape)) for each in numbers}) == 1
                elif inner.kwargs.get("rounding_mode") == arguments.kwargs.get("rounding_mode"):
                    assert inner(function) is NotImplemented, "it has the op in it, in a form that it would rewrite"
        for each in (arguments, *others):
            _assert_agree(run(each), each.map(torch.clone)(overload(op)), rewrite, each, overload(op))
        checked += 1
        if checked == count:
            return
    assert checked, "it never applied"


def _at_other_sizes(op, sampler, seed, arguments):
    """The same draw at larger sizes, where an export of the op itself is right."""
    others = [drawn(op, sampler, seed, growth=growth) for growth in (3, 4, 5, 9)]
    others = [other for other in others if other and _outline(other) == _outline(arguments)]
    try:
        _, run = _exported(overload(op), arguments, others)
        for other in others:
            expected = other.map(torch.clone)(overload(op))
            torch.testing.assert_close(run(other), expected, equal_nan=True)
    except Exception:
        return []
    return others


def _outline(arguments):
    """All that dynamic sizes leave as it is."""

    def outline(leaf):
        if isinstance(leaf, torch.Tensor):
            return leaf.dtype, leaf.ndim
        return int if type(leaf) is int else leaf

    return list(map(outline, arguments.leaves))
