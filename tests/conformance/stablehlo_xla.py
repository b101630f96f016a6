"""XLA as an oracle for StableHLO text."""

import numpy as np


def run(module, args):
    """`module` is text or bytecode whose `main` has static shapes."""
    import jax
    import jax.extend

    backend = jax.extend.backend.get_backend("cpu")
    device = backend.devices()[0]
    with jax.enable_x64():
        executable = backend.compile_and_load(module, [device])
        return [np.asarray(result) for result in executable.execute([jax.device_put(arg, device) for arg in args])]


def refined(text):
    """Bytecode with static shapes throughout, or None if the sizes that `main` passes on contradict the program."""
    from jaxlib import _jax

    try:
        return _jax.mlir.refine_polymorphic_shapes(text.encode())
    except RuntimeError:
        return None
