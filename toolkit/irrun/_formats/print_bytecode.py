"""A script: print the MLIR bytecode on standard input as text, through the bindings that the argument names."""

import contextlib
import sys
from typing import Any


def _through_jaxlib(data: bytes) -> Any:
    from jax.interpreters import mlir
    from jaxlib.mlir import ir
    from jaxlib.mlir.dialects import stablehlo

    context = mlir.make_ir_context()
    context.allow_unregistered_dialects = True
    if data[5:].startswith(b"StableHLO_v"):  # The producer's name follows the magic number and the version.
        return stablehlo.deserialize_portable_artifact(context, data)
    return ir.Module.parse(data, context)


def _through_iree(data: bytes) -> Any:
    from iree.compiler import ir

    context = ir.Context()
    context.allow_unregistered_dialects = True
    return ir.Module.parse(data, context)


if __name__ == "__main__":
    bytecode = sys.stdin.buffer.read()
    with contextlib.suppress(ImportError, ValueError, OSError):  # MLIR allocates whatever a damaged count says.
        import resource

        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
        resource.setrlimit(resource.RLIMIT_DATA, ((8 << 30) + 16 * len(bytecode),) * 2)
    try:
        module = {"jaxlib": _through_jaxlib, "iree": _through_iree}[sys.argv[1]](bytecode)
        sys.stdout.buffer.write(module.operation.get_asm(binary=True, enable_debug_info=True))
    except Exception as error:
        sys.exit(str(error))
