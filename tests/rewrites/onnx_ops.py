"""Hold a rewrite of an ONNX op to the op itself, on calls that a sampler draws."""

import zlib
from dataclasses import dataclass, field
from functools import cached_property

import ml_dtypes
import numpy as np
import onnx
from onnx import helper, numpy_helper

import irrun
from irrun._dialects.rewrites import Site
from irrun._graph.program import format_of
from irrun._verbs.work_around.sites import replacement

FLOATS = ("float32", "float32", "float64", "float16")
SIGNED = ("int8", "int32", "int64")
UNSIGNED = ("uint8", "uint16", "uint32", "uint64")
NUMBERS = (*FLOATS, *SIGNED, "uint8")


@dataclass
class Fixed:
    """An operand that is a constant of the model."""

    array: np.ndarray


@dataclass
class Call:
    operands: list
    attrs: dict = field(default_factory=dict)
    results: int = 1


class Draw:
    """Two with one seed make the same choices, but for the sizes that `growth` adds to."""

    def __init__(self, op, seed, *, growth=0, special=False):
        self.op, self.growth, self.special = op.rpartition(".")[2], growth, special
        self._choices = np.random.default_rng([zlib.crc32(op.encode()), seed])
        self.random = np.random.default_rng([seed, growth])
        history = [each for each in _SCHEMAS if f"{each.domain or 'onnx'}.{each.name}" == op]
        self.opset = self.pick(*_opsets(history)) if history else 17
        self.schema = onnx.defs.get_schema(self.op, self.opset) if history else None

    def pick(self, *choices):
        return choices[self._choices.integers(len(choices))]

    def int(self, low, high):
        return int(self._choices.integers(low, high + 1))

    def ints(self, count, low, high):
        return [self.int(low, high) for _ in range(count)]

    def flag(self):
        return self.int(0, 1)

    def size(self, low=1, high=5):
        return self.int(low, high) + self.growth * self.flag()

    def shape(self, least=1, most=3, low=1):
        return [self.size(low, low + 3) for _ in range(self.int(least, most))]

    def axis(self, rank):
        return self.int(-rank if self.opset >= 11 else 0, rank - 1)

    def axes(self, rank, least=1):
        chosen = self._choices.permutation(rank)[: self.int(least, rank)]
        return [int(axis) - rank * self.flag() * (self.opset >= 11) for axis in chosen]

    def dtype(self, among=NUMBERS, operand=0):
        """One that the op takes in this opset."""
        if self.schema is None:
            return self.pick(*among)
        variable = self.schema.inputs[operand].type_str
        allowed = {each.type_param_str: each.allowed_type_strs for each in self.schema.type_constraints}
        names = {"float32": "float", "float64": "double"}
        return self.pick(*(each for each in among if f"tensor({names.get(each, each)})" in allowed[variable]))

    def data(self, shape, dtype, *, wide=False):
        """`wide` ones span many magnitudes, and the special ones among them reach the ends of the dtype."""
        random, dtype = self.random, np.dtype(getattr(ml_dtypes, dtype, dtype))
        if dtype.kind == "b":
            return np.asarray(random.random(shape) < 0.5)
        if dtype.kind in "iu":
            info = np.iinfo(dtype)
            values = random.integers(max(info.min, -4), 5, shape).astype(dtype)
            odd = np.array([info.min, info.max, info.max // 3, info.min + 1] if wide else [0], dtype)
        else:
            info = ml_dtypes.finfo(dtype)
            values = (random.standard_normal(shape) * 10 ** random.uniform(-3 * wide, 1.5 * wide, shape)).astype(dtype)
            ends = [info.max, -info.max, info.tiny, 0.5, -1.5, 2.5, 1, -1, 88.9, -89, 1e4] if wide else [1, 1]
            odd = np.array([np.nan, np.inf, -np.inf, 0, -0.0, *ends], dtype)
        if self.special:
            values = np.where(random.random(shape) < (0.6 if wide else 0.15), random.choice(odd, shape), values)
        return np.asarray(values)

    def plain(self, shape, dtype):
        return np.asarray(self.random.standard_normal(shape)).astype(dtype)

    def indices(self, shape, size, *, negative=True):
        return np.asarray(self.random.integers(-size if negative and self.opset >= 11 else 0, size, shape))

    def given(self, values, dtype="int64"):
        """An operand that is mostly a constant, and sometimes comes at run time."""
        array = np.asarray(values, dtype)
        return Fixed(array) if self.int(0, 3) else array

    def call(self, *operands, results=1, **named):
        """Each of `named` is an attribute or an operand as this opset has it, and is left out if it has neither."""
        operands, attrs = list(operands), {}
        formal = [each.name for each in self.schema.inputs] if self.schema else []
        for name, value in named.items():
            if value is None:
                continue
            if self.schema is None or name in self.schema.attributes:
                attrs[name] = value
            elif name in formal:
                operands += [None] * (formal.index(name) + 1 - len(operands))
                is_array = isinstance(value, np.ndarray | Fixed)
                operands[formal.index(name)] = value if is_array else self.given(value)
        return Call(operands, attrs, results)


_SCHEMAS = onnx.defs.get_all_schemas_with_history()


def _opsets(history):
    first = min(each.since_version for each in history)
    last = min(
        (each.since_version - 1 for each in history if each.deprecated and each.since_version > first), default=99
    )
    fitting = [each for each in (9, 10, 11, 13, 17, 18, 20, 21, 23) if first <= each <= last]
    return [each for each in fitting or [first] if not onnx.defs.get_schema(history[0].name, each).deprecated]


class Sample:
    """A model of one op. For one seed in three its sizes are dynamic, and it has a second call on larger ones."""

    def __init__(self, op, sampler, seed, *, special=False):
        self.op, self.seed = op, seed
        draws = [Draw(op, seed, growth=growth, special=special) for growth in ((0, 2) if seed % 3 == 2 else (0,))]
        calls = [sampler(draw) for draw in draws]
        self.opset, self.call = draws[0].opset, calls[0]
        self._calls = calls if repr(calls[0].attrs) == repr(calls[-1].attrs) else calls[:1]

    def __repr__(self):
        return f"seed {self.seed}: {onnx.printer.to_text(self.model)}"

    @cached_property
    def _operands(self):
        """By name, its value in each call; or a `Fixed` one."""
        found = {}
        for position, each in enumerate(zip(*(call.operands for call in self._calls), strict=True)):
            if each[0] is not None:
                arrays = [getattr(one, "array", one) for one in each]
                is_fixed = isinstance(each[0], Fixed) and np.array_equal(arrays[0], arrays[-1])
                found[f"x{position}"] = each[0] if is_fixed else arrays
        return found

    @cached_property
    def feeds(self):
        varying = {name: each for name, each in self._operands.items() if not isinstance(each, Fixed)}
        return [{name: each[at] for name, each in varying.items()} for at in range(len(self._calls))]

    @cached_property
    def expected(self):
        outputs = [onnx.ValueInfoProto(name=f"y{index}") for index in range(self.call.results)]
        program = irrun.load(self._model(outputs))
        return [run(program, feeds) for feeds in self.feeds]

    @cached_property
    def model(self):
        """For odd seeds it states the sizes of its results, unless ONNX's inference is known to get them wrong."""
        is_stated = self.seed % 2 and not (self.call.attrs.get("ceil_mode") and self.opset < 22)
        results = enumerate(zip(*self.expected, strict=True))
        return self._model([_info(f"y{index}", each, is_stated=is_stated) for index, each in results])

    @cached_property
    def site(self):
        program = irrun.load(self.model)
        assert not program.problems, self
        constants = tuple(
            each.array if isinstance(self._operands.get(f"x{at}"), Fixed) else None
            for at, each in enumerate(self.call.operands)
        )
        return Site(program.nodes[0], constants, program)

    def _model(self, outputs):
        domain, _, name = self.op.removeprefix("onnx.").rpartition(".")
        names = [f"x{at}" * (each is not None) for at, each in enumerate(self.call.operands)]
        node = helper.make_node(name, names, [each.name for each in outputs], domain=domain, **self.call.attrs)
        fixed = [numpy_helper.from_array(v.array, k) for k, v in self._operands.items() if isinstance(v, Fixed)]
        inputs = [_info(name, self._operands[name]) for name in self.feeds[0]]
        opsets = [helper.make_opsetid(*each) for each in ({domain: 1} | {"": self.opset}).items()]
        graph = helper.make_graph([node], "one", inputs, outputs, fixed)
        return helper.make_model(graph, opset_imports=opsets, ir_version=10)

    def rewritten(self, rewrite):
        """The model with the rewrite in place of its op, or None where that does not apply."""
        if (made := replacement(self.site, rewrite)) is None:
            return None
        return format_of(self.site.program).spliced(self.site.program, {self.site.node.name: made})


def _info(name, arrays, *, is_stated=True):
    sizes = zip(*(each.shape for each in arrays), strict=True)
    shape = [each[0] if is_stated and len(set(each)) == 1 else None for each in sizes]
    return helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(arrays[0].dtype), shape)


def run(program, feeds):
    return [np.asarray(each) for each in irrun.run(program, tuple(feeds.values())).outputs]


def proto(program):
    return format_of(program).to_model(program)


def on_onnxruntime(model, feeds):
    """Its results with no optimization, or None if it refuses the model."""
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.log_severity_level, options.intra_op_num_threads = 4, 1
    errors = onnxruntime.capi.onnxruntime_pybind11_state
    try:
        return onnxruntime.InferenceSession(model.SerializeToString(), options).run(None, feeds)
    except (errors.NotImplemented, errors.Fail, errors.InvalidArgument, errors.RuntimeException, errors.InvalidGraph):
        return None


def difference(found, expected, *, lossy=False, relative=False):
    """How they differ past rounding, if they do. Unless that is `relative`, it goes by the largest element."""
    for ours, right in zip(found, expected, strict=True):
        if (ours.dtype, ours.shape) != (right.dtype, right.shape):
            return f"{ours.dtype}{ours.shape} in place of {right.dtype}{right.shape}"
        if right.dtype.kind in "biuO":
            is_close = ours == right
        else:
            info = ml_dtypes.finfo(np.float32 if lossy and right.dtype == "float64" else right.dtype)
            bound = float(info.eps) * (2 if info.bits < 32 else 32)
            ours, right = ours.astype("float64"), right.astype("float64")
            scale = 0 if relative else np.abs(right[np.isfinite(right)]).max(initial=1)
            with np.errstate(all="ignore"):
                is_close = np.isclose(ours, right, bound, max(bound * scale, float(info.tiny)), equal_nan=True)
        if not np.all(is_close):
            at = tuple(np.argwhere(~np.asarray(is_close))[0].tolist())
            return f"{ours[at]} in place of {right[at]} at {at}"
    return ""
