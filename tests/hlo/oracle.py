"""XLA, as the judge of what HLO text is valid and what it computes."""

import numpy as np

import irrun
from irrun._graph.cutting import Cutter


def parse(text):
    from jaxlib import xla_client

    return xla_client.hlo.hlo_module_from_text(text)


def printed(module):
    from jaxlib import xla_client

    options = xla_client.hlo.HloPrintOptions()
    options.print_large_constants = True
    return module.to_string(options)


def compiled(stablehlo):
    from jax.extend import backend
    from jaxlib import xla_client

    client = backend.get_backend("cpu")
    devices = xla_client.DeviceList(tuple(client.local_devices()[:1]))
    return client.compile_and_load(stablehlo, devices, xla_client.CompileOptions())


def run_on_xla(text, args=()):
    import jax
    from jaxlib import _jax

    executable = compiled(_jax.mlir.hlo_to_stablehlo(parse(text).as_serialized_hlo_module_proto()))
    return [np.asarray(each) for each in executable.execute([jax.device_put(each) for each in leaves(args)])]


def leaves(values):
    nested = (leaves(each) if isinstance(each, tuple | list) else [each] for each in values if each is not None)
    return [leaf for group in nested for leaf in group]


def assert_same(actual, expected, tolerance=0.0):
    for ours, theirs in zip(leaves(actual), map(np.asarray, leaves(expected)), strict=True):
        assert (ours.dtype, ours.shape) == (theirs.dtype, theirs.shape)
        if ours.dtype.kind in "biu":
            np.testing.assert_array_equal(ours, theirs)
        else:
            with np.errstate(invalid="ignore"):  # Widening a signalling NaN.
                np.testing.assert_allclose(ours.astype(complex), theirs.astype(complex), tolerance, tolerance)


def cutter_of(program):
    steps = irrun.run(program)._steps
    return Cutter(program, [step.inputs for step in steps], [step.outputs for step in steps])
