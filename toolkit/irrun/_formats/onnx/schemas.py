"""What the onnx package knows of an op."""

from __future__ import annotations

from functools import lru_cache

from onnx import defs

NEWEST = defs.onnx_opset_version()


def op_name(domain: str, op_type: str) -> str:
    return f"{'onnx' if domain in ('', 'ai.onnx') else domain}.{op_type}"


def split_op(op: str) -> tuple[str, str]:
    """The domain and the op type."""
    domain, _, op_type = op.rpartition(".")
    return "" if domain == "onnx" else domain, op_type


@lru_cache(maxsize=4096)
def schema_of(op: str, opset: int | None) -> defs.OpSchema | None:
    domain, op_type = split_op(op)
    try:
        return defs.get_schema(op_type, min(opset or NEWEST, NEWEST), domain)
    except (defs.SchemaError, TypeError):
        return None


def is_variadic(parameter: defs.OpSchema.FormalParameter) -> bool:
    return parameter.option == defs.OpSchema.FormalParameterOption.Variadic
