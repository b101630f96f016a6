"""Torch-dialect text, made by torch-mlir's own importer and passes as IREE bundles them."""

import warnings

import numpy as np
import torch
from iree.compiler import ir, passmanager
from iree.compiler.extras.fx_importer import FxImporter

import irrun


def imported(module, args, *, decompose=False, dynamic_shapes=None):
    with warnings.catch_warnings(action="ignore"):
        exported = torch.export.export(module, args, dynamic_shapes=dynamic_shapes)
        exported = exported.run_decompositions(None if decompose else {})
    importer = FxImporter(context=ir.Context())
    importer.import_frozen_program(exported, import_symbolic_shape_expressions=dynamic_shapes is not None)
    return str(importer.module)


def after(passes, text):
    with ir.Context():
        module = ir.Module.parse(text)
        passmanager.PassManager.parse(f"builtin.module(func.func({passes}))").run(module.operation)
        return str(module)


def assert_agrees(text, module, args):
    trace = irrun.run(text, args)
    with torch.no_grad():
        expected = torch.utils._pytree.tree_leaves(module(*args))
    for ours, theirs in zip(trace.outputs, expected, strict=True):
        assert ours.dtype.name == str(theirs.dtype).removeprefix("torch.")
        wide = ours.astype(np.float32) if theirs.dtype == torch.bfloat16 else ours
        torch.testing.assert_close(torch.from_numpy(wide.copy()).to(theirs.dtype), theirs)
    return trace
