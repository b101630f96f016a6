"""One word for an op, whether ATen, one of its decompositions or ONNX spells it."""

from __future__ import annotations

_SPELLINGS = {
    "adaptive_avg_pool": "adaptive_avg_pool1d adaptive_avg_pool2d adaptive_avg_pool3d GlobalAveragePool",
    "avg_pool": "avg_pool1d avg_pool2d avg_pool3d AveragePool",
    "batch_norm": "native_batch_norm native_batch_norm_legit native_batch_norm_legit_no_training "
    "native_batch_norm_legit_functional batch_norm_no_update BatchNormalization",
    "cast": "to type_as Cast CastLike",
    "cat": "concat concatenate",
    "clamp": "clip hardtanh relu6 clamp_min clamp_max",
    "conv": "conv1d conv2d conv3d convolution conv_transpose1d conv_transpose2d conv_transpose3d ConvTranspose",
    "copy_of": "clone contiguous alias detach dropout feature_dropout native_dropout lift_fresh Identity",
    "expand": "expand_as broadcast_to",
    "group_norm": "native_group_norm GroupNormalization",
    "instance_norm": "InstanceNormalization",
    "layer_norm": "native_layer_norm LayerNormalization",
    "leaky_relu": "LeakyRelu",
    "linear": "addmm Gemm",
    "log_softmax": "LogSoftmax",
    "matmul": "mm bmm",
    "max_pool": "max_pool1d max_pool2d max_pool3d max_pool2d_with_indices max_pool3d_with_indices MaxPool",
    "mean": "ReduceMean",
    "pad": "constant_pad_nd",
    "reshape": "view unsafe_view view_as reshape_as flatten unflatten squeeze unsqueeze",
    "scaled_dot_product_attention": "scaled_dot_product_flash_attention_for_cpu Attention",
    "select": "embedding index_select Gather",
    "softmax": "safe_softmax",
    "split": "chunk split_with_sizes unsafe_split tensor_split",
    "sum": "ReduceSum",
    "transpose": "t permute swapaxes movedim numpy_T mT",
    "upsample": "upsample_nearest1d upsample_nearest2d upsample_nearest3d upsample_linear1d upsample_bilinear2d "
    "upsample_bicubic2d upsample_trilinear3d Resize",
    "where": "masked_fill",
}
_KINDS = {spelling: kind for kind, spellings in _SPELLINGS.items() for spelling in spellings.split()}

FOLDED = "folded_batch_norm"
# Given the shape of the result, these cannot be wrong.
KEEP_ORDER = frozenset(("reshape", "copy_of"))
# Every lowering adds these, and optimizers merge them.
MOVE = KEEP_ORDER | {"transpose", "expand", "cast"}

_FIRST_OPERAND_ONLY = frozenset(("type_as", "view_as", "reshape_as", "expand_as", "CastLike", "Reshape", "Expand"))
_NO_OPERAND = frozenset(("Shape", "Size", "size", "sym_size", "numel", "sym_numel", "dim"))


def kind_of(op: str) -> str:
    stem = _stem(op)
    if op.endswith("_mode"):  # A division that rounds is lowered to a division and more.
        return f"{stem}_mode"
    return _KINDS.get(stem) or stem.lower()


def operands_read(op: str) -> slice:
    """The operands whose values matter. Exporters cut the ties to those that give only a shape or a dtype."""
    stem = _stem(op)
    if stem in _NO_OPERAND or stem.startswith("new_") or stem.endswith("_like"):
        return slice(0)
    return slice(1) if stem in _FIRST_OPERAND_ONLY else slice(None)


def _stem(op: str) -> str:
    parts = op.removeprefix("torch.").split(".")
    stem = parts[min(1, len(parts) - 1)].strip("_")
    return stem.removesuffix("_copy") if stem not in ("index_copy",) else stem
