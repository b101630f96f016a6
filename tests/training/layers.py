"""Functions whose gradients take the backward ops of common layers, each with the shapes of its arguments."""

import torch
import torch.nn.functional as F

IMAGE, LINE, VOLUME, ROWS = (2, 4, 7, 6), (2, 4, 9), (2, 2, 4, 5, 4), (5, 6)
HEADS = (2, 4, 5, 8)
CLASSES = torch.tensor([0, 5, -100, 2, 2])
IDS = torch.tensor([[1, 4, 1], [0, 2, 1]])
PIXELS = torch.arange(84).reshape(2, 7, 6) % 4
MASK = torch.tensor([[True, False, True, True, False]] * 4 + [[False] * 5])


def _running():
    return torch.linspace(-1, 1, 4), torch.linspace(0.5, 2, 4)


def _activation(function):
    return (lambda x: function(x * 3)), ROWS


def _resize(shape, mode, **options):
    return (lambda x: F.interpolate(x, mode=mode, **options)), shape


LAYERS = {
    "conv1d": (lambda x, w: F.conv1d(x, w, None, 2, 1, 2), LINE, (3, 4, 3)),
    "conv2d": (lambda x, w, b: F.conv2d(x, w, b, (2, 1), (1, 0)), IMAGE, (3, 4, 3, 2), (3,)),
    "conv2d grouped": (lambda x, w, b: F.conv2d(x, w, b, 3, 2, (1, 2), 2), IMAGE, (6, 2, 2, 3), (6,)),
    "conv2d depthwise": (lambda x, w: F.conv2d(x, w, None, 2, 1, 1, 4), IMAGE, (4, 1, 3, 3)),
    "conv2d bias alone": (lambda x, w, b: F.conv2d(x.detach(), w.detach(), b), IMAGE, (3, 4, 1, 1), (3,)),
    "conv3d": (lambda x, w, b: F.conv3d(x, w, b, 2, 1), VOLUME, (3, 2, 2, 3, 2), (3,)),
    "conv_transpose1d": (lambda x, w: F.conv_transpose1d(x, w, None, 1, 0, 1, 1, 2), LINE, (4, 3, 3)),
    "conv_transpose2d": (lambda x, w, b: F.conv_transpose2d(x, w, b, 2, 1, (1, 0), 2), IMAGE, (4, 3, 3, 2), (6,)),
    "max_pool1d": (lambda x: F.max_pool1d(x, 3, 2), LINE),
    "max_pool2d": (lambda x: F.max_pool2d(x, 3, 2, 1, ceil_mode=True), IMAGE),
    "max_pool2d unbatched": (lambda x: F.max_pool2d(x[0], 2, 1, dilation=2), IMAGE),
    "max_pool3d": (lambda x: F.max_pool3d(x, 2, 1), VOLUME),
    "adaptive_max_pool2d": (lambda x: F.adaptive_max_pool2d(x, (3, 4)), IMAGE),
    "adaptive_max_pool3d": (lambda x: F.adaptive_max_pool3d(x, 3), VOLUME),
    "avg_pool2d": (lambda x: F.avg_pool2d(x, 3, 2, 1, ceil_mode=True), IMAGE),
    "avg_pool2d without pads": (lambda x: F.avg_pool2d(x, (3, 2), None, 1, count_include_pad=False), IMAGE),
    "avg_pool3d": (lambda x: F.avg_pool3d(x, 2, 1, divisor_override=3), VOLUME),
    "adaptive_avg_pool2d": (lambda x: F.adaptive_avg_pool2d(x, (3, 8)), IMAGE),
    "adaptive_avg_pool3d": (lambda x: F.adaptive_avg_pool3d(x, (3, 2, 4)), VOLUME),
    "batch_norm": (lambda x, w, b: F.batch_norm(x, *_running(), w, b, True), IMAGE, (4,), (4,)),
    "batch_norm frozen": (lambda x, w, b: F.batch_norm(x, *_running(), w, b), LINE, (4,), (4,)),
    "instance_norm": (F.instance_norm, IMAGE),
    "layer_norm": (lambda x, w, b: F.layer_norm(x, (7, 6), w, b), IMAGE, (7, 6), (7, 6)),
    "layer_norm plain": (lambda x: F.layer_norm(x, (5, 6)), ROWS),
    "group_norm": (lambda x, w, b: F.group_norm(x, 2, w, b), IMAGE, (4,), (4,)),
    "group_norm plain": (lambda x: F.group_norm(x, 1), ROWS),
    "rms_norm": (lambda x, w: F.rms_norm(x, (6,), w), ROWS, (6,)),
    "weight_norm": (lambda v, g: torch._weight_norm(v, g, 0), LINE, (2, 1, 1)),
    "normalize": (F.normalize, ROWS),
    "std": (lambda x: x.std(1) + x.var(), ROWS),
    "embedding": (lambda w: F.embedding(IDS, w, 2), ROWS),
    "embedding by frequency": (lambda w: F.embedding(IDS, w, scale_grad_by_freq=True), ROWS),
    "embedding_bag": (lambda w: F.embedding_bag(IDS, w, mode="mean"), ROWS),
    "embedding_bag max": (lambda w: F.embedding_bag(IDS, w, mode="max", padding_idx=4), ROWS),
    "embedding_bag weighted": (lambda w, s: F.embedding_bag(IDS, w, mode="sum", per_sample_weights=s), ROWS, (2, 3)),
    "attention": (lambda q, k, v: F.scaled_dot_product_attention(q, k, v, is_causal=True), *[HEADS] * 3),
    "attention masked": (lambda q, k, v: F.scaled_dot_product_attention(q, k, v, MASK, scale=0.3), *[HEADS] * 3),
    "attention grouped": (
        lambda q, k, v: F.scaled_dot_product_attention(q, k, v, enable_gqa=True),
        *(HEADS, (2, 2, 7, 8), (2, 2, 7, 8)),
    ),
    "attention biased": (F.scaled_dot_product_attention, *[HEADS] * 3, (5, 5)),
    "softmax": (lambda x: x.softmax(0) + x.log_softmax(1), ROWS),
    "logsumexp": (lambda x: x.logsumexp(1), ROWS),
    "cross_entropy": (lambda x: F.cross_entropy(x, CLASSES, torch.linspace(1, 2, 6)), ROWS),
    "cross_entropy unreduced": (lambda x: F.cross_entropy(x, CLASSES, reduction="none"), ROWS),
    "cross_entropy of one": (lambda x: F.cross_entropy(x, CLASSES[1], reduction="sum"), (6,)),
    "cross_entropy of pixels": (lambda x: F.cross_entropy(x, PIXELS, ignore_index=1), IMAGE),
    "mse_loss": (F.mse_loss, ROWS, ROWS),
    "l1_loss": (F.l1_loss, ROWS, ROWS),
    "smooth_l1_loss": (lambda x, y: F.smooth_l1_loss(x, y, beta=0.7, reduction="sum"), ROWS, ROWS),
    "huber_loss": (lambda x, y: F.huber_loss(x, y, delta=0.7, reduction="none"), ROWS, ROWS),
    "binary_cross_entropy": (lambda x, y: F.binary_cross_entropy(x.sigmoid(), y.sigmoid(), y.detach()), ROWS, ROWS),
    "with_logits": (lambda x, y: F.binary_cross_entropy_with_logits(x, y.sigmoid()), ROWS, ROWS),
    "soft_margin_loss": (lambda x, y: F.soft_margin_loss(x, y.detach().sign()), ROWS, ROWS),
    "kl_div": (lambda x, y: F.kl_div(x, y.softmax(1), reduction="batchmean"), ROWS, ROWS),
    "nearest1d": _resize(LINE, "nearest", scale_factor=1.7),
    "nearest2d": _resize(IMAGE, "nearest", size=(10, 4)),
    "nearest3d": _resize(VOLUME, "nearest", scale_factor=2),
    "nearest-exact": _resize(IMAGE, "nearest-exact", scale_factor=1.5),
    "linear": _resize(LINE, "linear", size=14, align_corners=True),
    "bilinear": _resize(IMAGE, "bilinear", scale_factor=(1.5, 1.25)),
    "bilinear antialiased": _resize(IMAGE, "bilinear", size=(3, 4), antialias=True),
    "bicubic": _resize(IMAGE, "bicubic", size=(9, 5)),
    "bicubic antialiased": _resize(IMAGE, "bicubic", size=(3, 8), antialias=True),
    "trilinear": _resize(VOLUME, "trilinear", scale_factor=1.5),
    "pixel_shuffle": (lambda x: F.pixel_shuffle(x, 2), IMAGE),
    "unfold": (lambda x: F.unfold(x, 2, padding=1), IMAGE),
    "windows": (lambda x: x.unfold(1, 3, 2), ROWS),
    "pads": (lambda x: F.pad(F.pad(x, (1, -1, 2, 0)), (1, 2, 0, 1), "circular"), IMAGE),
    "reflection_pad": (lambda x: F.pad(F.pad(x, (2, 1, 0, 3), "reflect")[0], (1, -1), "reflect"), IMAGE),
    "replication_pad": (
        lambda x: F.pad(F.pad(x, (2, 1, 0, 3, 1, 1), "replicate")[0], (1, 2, 3, -1), "replicate"),
        VOLUME,
    ),
    "slices": (lambda x: x[1:, ::2] * x[-1, 1:4] + x.diagonal(1)[:3], ROWS),
    "indexing": (lambda x: x[IDS] + x[:, IDS[0]].sum() + x.index_select(0, IDS[1]) + x.gather(0, IDS).sum(), ROWS),
    "masks": (lambda x: x[x > 0].sum() + x.masked_scatter(x < 0, x) + x.masked_fill(x > 1, 2), ROWS),
    "choosing": (lambda x: x.max(1).values + x.topk(2).values.sum() + x.amin() + x.sort(0).values[:, 0], ROWS),
    "scans": (lambda x: x.cumsum(0) + x.cumprod(1) + x.prod(0) + x.roll(1, 0).flip(1).tril(), ROWS),
    "prelu": (F.prelu, IMAGE, (4,)),
    "glu": (F.glu, ROWS),
    "gelu tanh": (lambda x: F.gelu(x * 3, approximate="tanh"), ROWS),
    "elu in place": (lambda x: F.elu_(x * 2, 0.5) + F.leaky_relu_(x * 2, 0.2), ROWS),
    "softplus steep": (lambda x: F.softplus(x, 3, 2), ROWS),
    "logit": (lambda x: x.sigmoid().logit(0.2), ROWS),
}
_ACTIVATIONS = "relu relu6 hardtanh elu selu celu leaky_relu gelu silu mish softplus sigmoid tanh hardsigmoid hardswish"
for _name in (*_ACTIVATIONS.split(), "logsigmoid", "hardshrink", "softshrink", "rrelu"):
    LAYERS[_name] = _activation(getattr(F, _name))

OPTIMIZERS = {
    "SGD": {"momentum": 0.9, "nesterov": True, "weight_decay": 0.1},
    "Adam": {"amsgrad": True, "weight_decay": 0.1},
    "AdamW": {"maximize": True},
    "RMSprop": {"centered": True, "momentum": 0.5},
    **{name: {} for name in ("Adagrad", "Adadelta", "Adamax", "NAdam", "RAdam", "Adafactor", "ASGD", "Rprop")},
}
