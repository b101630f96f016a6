"""Models on which a real compiler fails."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import torch
from torch import nn

Example = tuple[nn.Module, tuple[torch.Tensor, ...]]


class Then(nn.Module):
    """A part of a model, with one more step after it."""

    def __init__(self, part: nn.Module, step: Callable[[torch.Tensor], torch.Tensor]) -> None:
        super().__init__()
        self.part, self.step = part, step

    def forward(self, *args: Any) -> torch.Tensor:
        return self.step(self.part(*args))


def _cumprod(x: torch.Tensor) -> torch.Tensor:
    """The ONNX exporter has no translation. Its error names `prims.prod`, which is not in the model."""
    return x * x[..., :4].sigmoid().cumprod(-1).mean(-1, keepdim=True)


def _pool(x: torch.Tensor) -> torch.Tensor:
    """The ONNX exporter drops `divisor_override` without a word."""
    return nn.functional.avg_pool2d(x, 3, stride=1, padding=1, divisor_override=4)


def _erf(x: torch.Tensor) -> torch.Tensor:
    """ONNX Runtime has no Erf for float64."""
    return x.double().erf().float()


def _fold() -> Example:
    """59 ops. LiteRT converts the fold to a scatter that its interpreter cannot prepare."""
    encoder = [part for _ in range(16) for part in (nn.Linear(16, 16), nn.ReLU())]
    decoder = [part for _ in range(13) for part in (nn.Conv2d(2, 2, 3, padding=1), nn.Tanh())]
    return nn.Sequential(*encoder, nn.Fold((6, 6), 3), *decoder), (torch.randn(1, 18, 16),)


class Peak(nn.Module):
    """Where the largest score is. Inductor counts in the order of memory, and not in that of the transpose."""

    def forward(self, scores: torch.Tensor) -> torch.Tensor:
        return scores[0].t().sigmoid().argmax()


def _encoder() -> Example:
    """Four transformer layers, and a head that picks one of their scores."""
    layers = [nn.TransformerEncoderLayer(128, 4, 256, 0.0, "gelu", batch_first=True, norm_first=True) for _ in range(4)]
    return nn.Sequential(nn.Embedding(1000, 128), *layers, nn.Linear(128, 10), Peak()), (torch.randint(1000, (1, 24)),)


def _small(fault: str, width: int = 8) -> Example:
    step = {"cumprod": _cumprod, "pool": _pool, "argmax": lambda x: Peak()(x[0])}[fault]
    layers = (part for given in (3, width, width) for part in (nn.Conv2d(given, width, 3), nn.Tanh()))
    return Then(nn.Sequential(*layers), step), (torch.randn(1, 3, 16, 20),)


def earlier(backend: str) -> Example:
    """A model that fails on this backend in another way than any `small` one."""
    if backend != "inductor":
        return Then(nn.Identity(), _erf).eval(), (torch.randn(5, 4),)
    # Inductor forgets that the negation of an unsigned number wraps round.
    return Then(nn.Identity(), lambda x: torch.cat([-x.abs()] * 2).sum()).eval(), (torch.arange(1, 6).byte(),)


def _resnet(step: Callable[[torch.Tensor], torch.Tensor]) -> Example:
    import transformers

    model = transformers.AutoModel.from_pretrained("microsoft/resnet-50", return_dict=False)
    blocks = model.encoder.stages[2].layers
    blocks[2] = Then(blocks[2], step)
    return model, (torch.randn(1, 3, 224, 224),)


def _bert(step: Callable[[torch.Tensor], torch.Tensor]) -> Example:
    import transformers

    model = transformers.AutoModel.from_pretrained("google-bert/bert-base-uncased", return_dict=False)
    layer = model.encoder.layer[7]
    layer.intermediate = Then(layer.intermediate, step)
    return model, (torch.randint(1000, 20000, (1, 32)),)


def build(model: str, fault: str) -> Example:
    torch.manual_seed(0)
    if model == "small":
        module, args = _small(fault)
    elif model in ("fold", "encoder"):
        module, args = _fold() if model == "fold" else _encoder()
    else:
        module, args = {"resnet": _resnet, "bert": _bert}[model](
            {"cumprod": _cumprod, "pool": _pool, "erf": _erf}[fault]
        )
    return module.eval().requires_grad_(False), args
