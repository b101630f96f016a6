"""Models that are hard to copy, as the text of a notebook's cell. Each leaves `model` and `args`."""

import linecache
import sys
import textwrap
import types

import torch

HEAD = "import torch\nfrom torch import nn\nimport torch.nn.functional as F\nargs = (torch.randn(2, 4),)\n"

CELLS = {
    "closures that share a cell": """
        def make():
            count = 0
            def bump():
                nonlocal count
                count += 1
            def model(x):
                bump()
                return x * count
            return model
        model = make()
    """,
    "globals": """
        calls, seen, weight = 0, [], torch.randn(4)
        class Net(nn.Module):
            def __init__(self):
                super().__init__()
                self.seen = seen
            def forward(self, x):
                global calls
                calls += 1
                seen.append(x.shape[0])
                return x * weight + calls + len(self.seen) + model.training
        model = Net()
    """,
    "hooks": """
        import functools
        def scale(factor, module, inputs, output):
            return output * factor
        model = nn.Sequential(nn.Linear(4, 3), nn.ReLU())
        model[0].register_forward_hook(functools.partial(scale, 3))
        model.register_forward_pre_hook(lambda module, args, kwargs: ((args[0] + 1,), kwargs), with_kwargs=True)
        model[0].weight.register_hook(lambda gradient: gradient * 2)
    """,
    "parametrizations": """
        import warnings
        from torch.nn.utils import parametrize, parametrizations
        class Symmetric(nn.Module):
            def forward(self, w):
                return w.triu() + w.triu(1).T
        model = nn.Sequential(*(nn.Linear(4, 4) for _ in range(4)))
        parametrize.register_parametrization(model[0], "weight", Symmetric())
        parametrizations.weight_norm(model[1])
        parametrizations.spectral_norm(model[2])
        with warnings.catch_warnings(action="ignore"):
            nn.utils.weight_norm(model[3])
    """,
    "optimizer and scheduler": """
        net = nn.Linear(4, 2)
        optimizer = torch.optim.Adam(net.parameters(), lr=0.1)
        scheduler = torch.optim.lr_scheduler.LambdaLR(optimizer, lambda step: 0.5**step)
        def model(x):
            optimizer.zero_grad()
            net(x).square().sum().backward()
            optimizer.step()
            scheduler.step()
            return net(x)
        model(*args)
    """,
    "autograd function": """
        class Twice(torch.autograd.Function):
            @staticmethod
            def forward(ctx, x):
                return x + 1
            @staticmethod
            def backward(ctx, gradient):
                return gradient * 2
        class Net(nn.Linear):
            def forward(self, x):
                return Twice.apply(super().forward(x))
        model = Net(4, 3)
    """,
    "kinds of class": """
        import abc, collections, dataclasses, enum, functools, threading, typing
        class Mode(enum.Enum):
            SUM = 1
            MEAN = 2
            def apply(self, x):
                return x.sum() if self is Mode.SUM else x.mean()
        @dataclasses.dataclass(frozen=True)
        class Config:
            mode: Mode = Mode.SUM
            sizes: list = dataclasses.field(default_factory=list)
        class Pair(typing.NamedTuple):
            low: float
            high: float = 1.0
        Point = collections.namedtuple("Point", "x y")
        class Slots:
            __slots__ = ("scale",)
        T, Size = typing.TypeVar("T"), typing.NewType("Size", int)
        class Options(typing.TypedDict):
            size: Size
        class Scaler(typing.Protocol[T]):
            def scale(self, x: T) -> T: ...
        class Half(Scaler[T]):
            def scale(self, x: T, options: Options = Options(size=2)) -> T:
                return x / options["size"]
        KINDS = {}
        class Base(nn.Module, abc.ABC):
            def __init_subclass__(cls):
                assert cls.__name__ not in KINDS
                KINDS[cls.__name__] = cls
            @abc.abstractmethod
            def bias(self): ...
        @functools.lru_cache(maxsize=2)
        def table(size):
            return torch.arange(size)
        class Net(Base):
            def __init__(self):
                super().__init__()
                self.config, self.pair, self.point = Config(Mode.MEAN, [3]), Pair(-1.0), Point(1, 2)
                self.slots, self.lock = Slots(), threading.Lock()
                self.slots.scale = 3
            @property
            def bias(self):
                return dataclasses.replace(self.config).sizes[0] + self.point.y + len(KINDS)
            def forward(self, x):
                x = x.clamp(*self.pair) * self.slots.scale + Half().scale(table(4))
                return self.config.mode.apply(x) + self.bias
        model = Net()
    """,
    "torch's layers": """
        class Net(nn.Module):
            def __init__(self):
                super().__init__()
                self.rnn, self.norm = nn.GRU(4, 4, 2), nn.BatchNorm1d(4, momentum=0.3)
                self.block = nn.TransformerEncoderLayer(4, 2, 8, dropout=0.0, activation="gelu")
                self.heads = nn.ModuleDict({"a": nn.Linear(4, 4, bias=False), "b": nn.Linear(4, 4)})
                self.heads["b"].weight = self.heads["a"].weight
                self.conv, self.lazy = nn.Conv1d(2, 2, 3, padding="same", padding_mode="reflect"), nn.Identity()
                self.scales = nn.ParameterList([torch.ones(4)])
                self.register_buffer("offset", torch.randn(8)[::2], persistent=False)
            def forward(self, x):
                x = self.conv(self.block(self.norm(self.rnn(x)[0])))
                return sum(head(x) for head in self.heads.values()) * self.scales[0] + self.offset
        model = Net()
    """,
    "compiled parts": """
        @torch.compile(backend="eager", dynamic=True)
        def double(x):
            return x * 2
        @torch.compiler.disable
        def opaque(x):
            return x + 1
        @torch.compiler.allow_in_graph
        def whole(x):
            return x - 3
        class Net(nn.Module):
            def __init__(self):
                super().__init__()
                self.first, self.second = torch.compile(nn.Linear(4, 4), backend="eager"), nn.Linear(4, 4)
                self.second.compile(backend="eager")
            def forward(self, x):
                return whole(opaque(double(self.second(self.first(x)))))
        model = Net()
    """,
    "what only training uses": """
        batches = (x for x in args)
        class Net(nn.Linear):
            def fit(self):
                self.log.step = self(next(batches))
        model = Net(4, 2)
        model.log = __import__("threading").local()
    """,
    "quantized and lazy layers": """
        import warnings
        with warnings.catch_warnings(action="ignore"):
            quantized = torch.ao.quantization.quantize_dynamic(nn.Sequential(nn.Linear(4, 4)))
        norm = nn.LazyBatchNorm1d()
        def model(x):
            return norm(quantized(x))
    """,
    "graph module": """
        model = torch.fx.symbolic_trace(nn.Sequential(nn.Linear(4, 4), nn.Tanh()))
    """,
    "custom op": """
        @torch.library.custom_op("awkward::triple", mutates_args=())
        def triple(x: torch.Tensor) -> torch.Tensor:
            return x * 3
        triple.register_fake(lambda x: torch.empty_like(x))
        triple.register_autograd(lambda ctx, gradient: gradient * 5)
        class Net(nn.Linear):
            def forward(self, x):
                return torch.ops.awkward.triple(super().forward(x))
        model = Net(4, 2)
    """,
    "pytree": """
        from torch.utils import _pytree
        class Box:
            def __init__(self, item):
                self.item = item
        _pytree.register_pytree_node(Box, lambda box: ([box.item], None), lambda items, _: Box(*items))
        def model(box):
            return _pytree.tree_map(torch.sin, box).item
        args = (Box(args[0]),)
    """,
    "transformers": """
        import dataclasses
        from transformers import AttentionInterface, LlamaConfig, LlamaForCausalLM, utils
        def attend(module, query, key, value, *args, **kwargs):
            return (query + value.sum()).transpose(1, 2), None
        AttentionInterface.register("awkward", attend)
        @dataclasses.dataclass
        class Result(utils.ModelOutput):
            total: torch.Tensor = None
        config = LlamaConfig(
            vocab_size=16, hidden_size=8, intermediate_size=8, num_hidden_layers=1, num_attention_heads=2
        )
        config._attn_implementation = "awkward"
        net = LlamaForCausalLM(config).eval()
        with torch.no_grad():
            args = (torch.tensor([[3]]), net(torch.tensor([[1, 2]])).past_key_values)
        def model(ids, cache):
            found = net(ids, past_key_values=cache, output_hidden_states=True)
            return Result(found.logits + found.hidden_states[1].sum())["total"]
    """,
}


def run_cell(text, name="cell"):
    """The module in which `text` has run. As in a notebook, only `linecache` has its source."""
    text = HEAD + textwrap.dedent(text)
    module, file = types.ModuleType(name), f"<{name} {abs(hash(text))}>"
    linecache.cache[file] = len(text), None, text.splitlines(keepends=True), file
    sys.modules[name] = module
    with torch.random.fork_rng():
        torch.manual_seed(0)
        exec(compile(text, file, "exec", dont_inherit=True), vars(module))
    return module


def behaviour(model, args):
    """The results of two calls, and the gradients that follow from them."""
    with torch.compiler.set_stance("force_eager"):
        first = model(*args).detach().clone()
        second = model(*args)
    parameters = list(model.parameters()) if isinstance(model, torch.nn.Module) else []
    gradients = torch.autograd.grad(second.square().sum(), parameters) if parameters else ()
    return [each.tolist() for each in (first, second, *gradients)]
