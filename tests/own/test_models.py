"""Models as their users have them: functions, compiled wrappers, objects and caches, and code written for ONNX."""

import copy
import dataclasses
import functools
import warnings

import numpy as np
import pytest
import torch
from torch import nn
from torch.export import Dim
from torch.utils import _pytree

import irrun
from irrun._engine.load import follow
from irrun._formats.aten.callables import unwrapped
from irrun._formats.aten.onnx_mode import noting_symbolic
from irrun._graph.program import role_of
from irrun._guest.modules import as_module, containers, leaves
from irrun._support.errors import NotCaptured

X = torch.randn(2, 3, generator=torch.Generator().manual_seed(0))
CALLS = 0


class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.fc = nn.Linear(3, 3)

    def forward(self, x):
        return self.fc(x).tanh()

    def encode(self, y):
        return self(y) + 1


NET = Net().eval()


def scaled(x, factor=2):
    return NET(x) * factor


class Pipeline:
    def __init__(self):
        self.stages = [Net(), Net()]

    def __call__(self, z):
        return self.stages[1](self.stages[0](z))


class Decorated(Net):
    @torch.compile(backend="eager", dynamic=True)
    def forward(self, x):
        return self.fc(x).tanh()


def assert_gives(program, expected):
    expected = [leaf for leaf in leaves(expected) if leaf is not None]
    for actual, right in zip(irrun.run(program).outputs, expected, strict=True):
        np.testing.assert_allclose(actual, torch.as_tensor(right).detach().numpy(), rtol=1e-4, atol=1e-5)


def roles(program):
    return {value.name: role_of(program, value) for value in program.entry.captures}


@pytest.mark.parametrize(
    ("source", "name", "layer"),
    [
        (scaled, "x", "NET.fc"),
        (lambda batch: scaled(batch), "batch", "NET.fc"),
        (functools.partial(scaled, factor=3), "x", "NET.fc"),
        (functools.partial(lambda net, y: net(y), NET), "y", "net.fc"),
        (NET.encode, "y", "fc"),
        (Pipeline(), "z", "stages_0.fc"),
    ],
    ids=["function", "lambda", "partial", "partial-of-module", "method", "object"],
)
def test_any_callable_is_a_source_with_its_names_weights_and_lines(source, name, layer):
    program = irrun.load(source, (X,))

    assert_gives(program, source(X))
    assert [value.name for value in program.entry.inputs] == [name]
    assert set(roles(program).values()) == {"parameter"}
    origin = program.nodes[0].origin
    assert (origin.module, origin.file, origin.code) == (layer, __file__, "return self.fc(x).tanh()")


def test_a_module_may_be_an_argument():
    def loss(net, x):
        return net(x).sum()

    program = irrun.load(loss, (NET, X))
    assert roles(program) == {"p_net_fc_weight": "parameter", "p_net_fc_bias": "parameter"}
    assert program.nodes[0].origin.module == "net.fc"
    assert_gives(irrun.load(program, (NET, -X)), loss(NET, -X))
    with pytest.raises(irrun.IrrunError, match="net was fixed"):
        irrun.load(program, (Net(), X))
    gradients = torch.autograd.grad(loss(NET, X), list(NET.parameters()))
    assert_gives(irrun.load(loss, (NET, X), backward=True), (loss(NET, X), *gradients))


def test_a_builtin_is_a_source_with_dynamic_axes():
    program = irrun.load(torch.relu, (X,), dynamic_shapes=({0: "rows"},))
    assert_gives(irrun.load(program, (X.repeat(3, 1),)), X.repeat(3, 1).relu())


def test_a_parameter_in_a_closure_is_a_parameter():
    weight, offset = nn.Parameter(torch.ones(3)), torch.ones(3)

    def function(x):
        return x * weight + offset

    assert list(roles(irrun.load(function, (X,))).values()) == ["parameter", "constant"]
    assert [each is weight for each in as_module(function).parameters()] == [True]


def test_loading_a_function_leaves_its_variables_alone():
    seen, last, total = [], None, torch.zeros(())

    def function(x):
        global CALLS
        nonlocal last
        CALLS, last = CALLS + 1, x
        seen.append(x)
        total.add_(1)
        return x * total

    assert_gives(irrun.load(function, (X,)), X)
    assert (CALLS, last, seen, total.item()) == (0, None, [], 0)


def test_arguments_that_do_not_fit_are_not_a_refusal_to_export():
    for args, options, message in [
        ((X, 1, 2), {}, r"do not fit scaled\(x, factor=2\)"),
        ((X,), {"dynamic_shapes": {"y": {0: "n"}}}, "it names 'y', but the arguments are x"),
        ((X,), {"dynamic_shapes": (None, None)}, "it has 2 entries"),
        ((X,), {"dynamic_shapes": ({0: 1.5},)}, "Unexpected dimension"),
    ]:
        with pytest.raises(irrun.IrrunError, match=message) as raised:
            follow(scaled, args, **options)
        assert not isinstance(raised.value, NotCaptured)


def test_what_torch_compile_returned_gives_back_the_model_and_the_keywords():
    def custom(graph, inputs, **_):
        return graph

    plain = {"backend": "inductor", "mode": None, "options": None, "dynamic": None, "fullgraph": False}
    options, pipeline = {"cpp.simdlen": 1}, Pipeline()
    assert unwrapped(scaled) == (scaled, None)
    assert unwrapped(torch.compile(NET, options=options)) == (NET, plain | {"options": options})
    assert unwrapped(torch.compile(scaled, dynamic=True)) == (scaled, plain | {"dynamic": True})
    assert unwrapped(torch.compile(NET.encode, fullgraph=True)) == (NET.encode, plain | {"fullgraph": True})
    assert unwrapped(torch.compile(torch.relu, backend="aot_eager")) == (torch.relu, plain | {"backend": "aot_eager"})
    assert unwrapped(torch.compile(pipeline, backend=custom, mode="x")) == (
        pipeline,
        plain | {"backend": custom, "mode": "x"},
    )
    assert unwrapped(torch.compile(NET), "encode") == (NET.encode, plain)
    assert unwrapped(torch.compile(NET, mode="max-autotune-no-cudagraphs"))[1]["options"]["max_autotune"]


def test_a_function_around_a_compiled_one_is_kept():
    compiled = torch.compile(scaled)

    @functools.wraps(compiled)
    def outer(x):
        return compiled(x) + 1

    assert unwrapped(outer) == (outer, None)
    assert_gives(irrun.load(outer, (X,)), scaled(X) + 1)


def test_a_module_compiled_in_place_stays_so():
    whole, method = Net(), Net()
    whole.compile(backend="eager", dynamic=True)
    method.forward = forward = torch.compile(method.forward, backend="eager", dynamic=True)

    for module in (whole, method, Decorated()):
        model, keywords = unwrapped(module)
        assert (keywords["backend"], keywords["dynamic"]) == ("eager", True)
        assert unwrapped(model) == (model, None)
        assert_gives(irrun.load(module, (X,)), module.fc(X).tanh())
    assert whole._compiled_call_impl is not None
    assert method.forward is forward


def branching(x):
    return NET(x).sin() if x.sum() > 0 else NET(x).cos()


def test_a_branch_on_data_is_refused_by_load_and_followed_by_the_verbs():
    with pytest.raises(NotCaptured, match="branches on the value"):
        irrun.load(branching, (X,))
    for x in (X, -X):
        assert_gives(follow(branching, (x,)), branching(x))
    assert irrun.diff(branching, branching, (X,)).ok


def test_autocast_around_the_call_is_followed():
    with torch.autocast("cpu", torch.bfloat16):
        program = follow(scaled, (X,))
    assert program.entry.outputs[0].type.dtype == "bfloat16"


@pytest.mark.parametrize("exported", [False, True])
def test_backward_adds_the_gradients(exported):
    class Loss(Net):
        def forward(self, x):
            return self.fc(x).square().sum()

    model, x = Loss(), X.clone().requires_grad_()
    model.fc.bias.requires_grad_(False)
    program = irrun.load(torch.export.export(model, (x,)) if exported else model, (x,), backward=True)

    assert x.grad is None
    assert model.fc.weight.grad is None
    assert_gives(program, (model(x), *torch.autograd.grad(model(x), (x, model.fc.weight))))


@dataclasses.dataclass(frozen=True, slots=True)
class Batch:
    values: torch.Tensor
    scale: float = 2.0
    kind: str = "sum"


class State:
    def __init__(self, hidden):
        self.history, self.steps, self.me = {"hidden": [hidden]}, 0, self


def advance(batch, state):
    state.history["hidden"].append(state.history["hidden"][-1] + batch.values * batch.scale)
    state.steps += 1
    return Batch(batch.values.sin()), state


def test_objects_are_arguments_and_results():
    state, before = State(X + 1), dict(_pytree.SUPPORTED_NODES)
    program = irrun.load(advance, (Batch(X), state), dynamic_shapes=({0: "n"}, {"history": {0: "n"}}))

    assert [value.name for value in program.entry.inputs] == ["batch_values", "state_history_hidden_0"]
    assert (state.steps, len(state.history["hidden"])) == (0, 1)
    assert before == _pytree.SUPPORTED_NODES
    y = torch.randn(5, 3)
    assert_gives(irrun.load(program, (Batch(y), State(-y))), advance(Batch(y), State(-y)))
    with pytest.raises(irrun.IrrunError, match=r"batch\.scale was fixed to 2\.0"):
        irrun.load(program, (Batch(X, 3.0), state))
    with pytest.raises(irrun.IrrunError, match="batch differs in its kind"):
        irrun.load(program, (Batch(X, kind="mean"), state))


def test_a_result_may_be_an_object_of_a_class_not_seen_before():
    def policy(x):
        return torch.distributions.Normal(x, x.exp(), validate_args=False), Batch(x + 1)

    assert_gives(irrun.load(policy, (X,)), policy(X))


def test_the_users_own_registration_is_used_and_stays():
    class Pair:
        def __init__(self, first, second):
            self.first, self.second = first.float(), second.float()

    _pytree.register_pytree_node(
        Pair,
        lambda pair: ([pair.second, pair.first], None),
        lambda parts, _: Pair(*reversed(parts)),
        flatten_with_keys_fn=lambda pair: (
            [(_pytree.GetAttrKey(k), getattr(pair, k)) for k in ("second", "first")],
            None,
        ),
    )
    own = _pytree.SUPPORTED_NODES[Pair]
    with containers((Pair(X, X),), {}):
        assert _pytree.SUPPORTED_NODES[Pair] is own
    assert _pytree.SUPPORTED_NODES[Pair] is own
    assert leaves(Pair(X, -X))[1] is X


@pytest.mark.parametrize("form", ["names", "collection"])
def test_an_axis_of_size_one_can_be_dynamic(form):
    x, shapes = X[:1].clone(), {"x": {0: "batch"}}
    if form == "collection":
        shapes = torch.export.ShapesCollection()
        shapes[x] = {0: Dim("batch")}
    program = irrun.load(scaled, (x, 3), dynamic_shapes=shapes)
    assert_gives(irrun.load(program, (X, 3)), scaled(X, 3))


@pytest.mark.slow
@pytest.mark.parametrize("layer", [nn.GRU, nn.LSTM])
def test_a_recurrent_layer_has_a_dynamic_length(layer):
    rnn, longer = layer(3, 4, batch_first=True).eval(), torch.randn(2, 9, 3)
    static = irrun.load(rnn, (longer,))
    program = irrun.load(rnn, (torch.randn(2, 6, 3),), dynamic_shapes=({1: Dim.DYNAMIC},))

    assert not isinstance(program.entry.outputs[0].type.shape[1], int)
    assert_gives(irrun.load(program, (longer,)), rnn(longer))
    assert irrun.load(rnn, (longer,)).to_text() == static.to_text()


def decoder(**options):
    import transformers

    torch.manual_seed(0)
    sizes = {"vocab_size": 32, "hidden_size": 16, "intermediate_size": 16, "num_hidden_layers": 2}
    kind = transformers.MistralConfig if options else transformers.LlamaConfig
    config = kind(**sizes, num_attention_heads=2, num_key_value_heads=1, **options)
    return transformers.AutoModelForCausalLM.from_config(config).eval()


def after(model, length, cache=None, **kwargs):
    """The cache that a prompt of this length leaves."""
    with torch.no_grad():
        return leaf_cache(model(torch.arange(length)[None], **({} if cache is None else {"cache": cache}), **kwargs))


def leaf_cache(output):
    return next(value for value in output.values() if hasattr(value, "get_seq_length"))


TOKEN = torch.tensor([[7]])


@pytest.mark.slow
@pytest.mark.parametrize(
    ("kind", "window", "length"),
    [("dynamic", None, 0), ("dynamic", None, 5), ("dynamic", 4, 6), ("static", None, 0), ("static", 4, 5)],
)
def test_a_decode_step_takes_and_returns_its_cache(kind, window, length):
    import transformers

    model = decoder(sliding_window=window) if window else decoder()
    cache = (
        transformers.StaticCache(model.config, 8)
        if kind == "static"
        else transformers.DynamicCache(config=model.config)
    )
    cache = after(model, length, cache) if length else cache
    saved = copy.deepcopy(cache)
    program = irrun.load(model, (TOKEN,), kwargs={"cache": cache})

    assert cache.get_seq_length() == length
    assert all(map(torch.equal, leaves(cache), leaves(saved)))
    assert type(cache) not in _pytree.SUPPORTED_NODES
    with torch.no_grad():
        assert_gives(program, model(TOKEN, cache=saved))


@pytest.mark.slow
@pytest.mark.parametrize(
    ("window", "name", "axes"),
    [(None, "past_key_values", [[{2: Dim("length", max=64)}] * 2] * 2), (16, "cache", {2: "length"})],
)
def test_a_cache_has_a_dynamic_length(window, name, axes):
    model = decoder(sliding_window=window) if window else decoder()
    with warnings.catch_warnings(action="ignore", category=FutureWarning):  # The older keyword is in `**kwargs`.
        program = irrun.load(model, (TOKEN,), kwargs={name: after(model, 5)}, dynamic_shapes={name: axes})

    with torch.no_grad():
        assert_gives(irrun.load(program, (TOKEN,), kwargs={name: after(model, 9)}), model(TOKEN, cache=after(model, 9)))


@pytest.mark.slow
def test_a_cache_that_the_user_has_registered_for_export():
    import transformers
    from transformers.integrations.executorch import register_dynamic_cache_export_support

    model = decoder()
    register_dynamic_cache_export_support()
    try:
        given, own = {"cache": after(model, 5)}, _pytree.SUPPORTED_NODES[transformers.DynamicCache]
        exported = irrun.load(torch.export.export(model, (TOKEN,), given))
        dynamic = irrun.load(model, (TOKEN,), kwargs=given, dynamic_shapes={"cache": {2: "length"}})
        assert _pytree.SUPPORTED_NODES[transformers.DynamicCache] is own
        assert [value.name for value in exported.entry.inputs][1] == "cache_key_cache_0"
        for program, length in ((exported, 5), (dynamic, 7)):
            program = irrun.load(program, (TOKEN,), kwargs={"cache": after(model, length)})
            assert_gives(program, model(TOKEN, cache=after(model, length)))
    finally:
        torch.fx._pytree._deregister_pytree_flatten_spec(transformers.DynamicCache)
        _pytree._deregister_pytree_node(transformers.DynamicCache)


@pytest.mark.slow
def test_an_encoder_decoder_cache():
    import transformers

    config = transformers.T5Config(vocab_size=32, d_model=8, d_kv=4, d_ff=8, num_layers=1, num_heads=2)
    model = transformers.T5ForConditionalGeneration(config).eval()
    cache = after(model, 4, decoder_input_ids=torch.tensor([[0, 3]]))
    given = {"input_ids": torch.arange(4)[None], "decoder_input_ids": TOKEN, "cache": cache}

    program = irrun.load(model, kwargs=given)
    with torch.no_grad():
        assert_gives(program, model(**given))


@pytest.mark.full
@pytest.mark.parametrize("backend", ["inductor", "onnxruntime"])
def test_a_decode_step_is_compared_with_no_wrapper(backend):
    model = decoder()
    cache = after(model, 5)
    comparison = irrun.compare(model, (TOKEN,), kwargs={"cache": cache}, backend=backend)

    assert comparison.ok, comparison.summary
    assert cache.get_seq_length() == 5


class Symbolic(nn.Module):
    def forward(self, x):
        return torch.onnx.ops.symbolic("Celu", [x.sin()], {"alpha": 2.0}, dtype=x.dtype, shape=x.shape) + 1, x.cos()


def test_symbolic_ops_are_noted_only_in_the_block():
    with noting_symbolic() as called:
        Symbolic()(X)
    Symbolic()(X)
    assert called == ["Celu"]


def test_the_zeros_of_symbolic_ops_are_no_evidence():
    model = Symbolic()
    assert not irrun.diff(model, model, (X,)).ok
    assert not irrun.compare(model, (X,)).ok


@pytest.mark.slow
def test_what_hangs_on_a_symbolic_op_is_not_known():
    model = Symbolic().eval()
    for source in (model, irrun.load(model, (X,))):
        outcome = irrun.check(source, (X,), backend="onnxruntime")
        assert outcome.stage == "unknown", outcome.message
        assert "torch.onnx.ops.symbolic" in outcome.message

    file = torch.onnx.export(model, (X,), verbose=False).model_proto
    for comparison in (irrun.compare(file, (X,), reference=model), irrun.compare(model, (X,), backend="onnxruntime")):
        assert not comparison.ok
        assert comparison.first_mismatch is None
        assert "torch.onnx.ops.symbolic" in comparison.summary


@pytest.mark.slow
def test_a_file_is_compared_with_the_outputs_that_the_model_has_for_the_exporter():
    class Detector(Net):
        def forward(self, x):
            scores = self.fc(x)
            return scores if torch.onnx.is_in_onnx_export() else (scores, scores.argmax(1))

    model = Detector().eval()
    file = torch.onnx.export(model, (X,), verbose=False).model_proto
    assert irrun.compare(file, (X,), reference=model).ok
    assert not torch.onnx.is_in_onnx_export()
