"""The real parsers, as judges of what irrun reads and writes."""

import dataclasses
import functools


@functools.cache
def _parser(name):
    if name == "iree":
        from iree.compiler import ir

        context = ir.Context()
    else:
        from jax.interpreters import mlir
        from jaxlib.mlir import ir

        context = mlir.make_ir_context()
    context.allow_unregistered_dialects = True
    return functools.partial(ir.Module.parse, context=context)


def parse(text, parser="jaxlib"):
    """The module, verified. Raises if the parser refuses it."""
    is_fresh = "dense_resource" in text  # A context renames a resource that it has seen.
    return (_parser.__wrapped__ if is_fresh else _parser)(parser)(text).operation


def canonical(text, name, parser="jaxlib"):
    """The body of a function as the parser prints it: equal for two texts only if they mean the same."""

    def functions(module):
        for op in module.regions[0].blocks[0].operations:
            yield from functions(op) if op.operation.name == "builtin.module" else [op.operation]

    module = parse(text, parser)
    found = next(op for op in functions(module) if op.name == "func.func" and op.attributes["sym_name"].value == name)
    return found.get_asm(print_generic_op_form=True, use_local_scope=True).partition("> ({")[2]


def from_graph(program):
    """The program, made to forget the user's text: its writer has only what the reader understood to go on."""

    def node(each):
        op = each._native
        regions = tuple(body(region) if region._native.is_region else region for region in each.regions)
        form = "implied" if op.form in ("custom", "generic") else op.form
        return dataclasses.replace(each, regions=regions, _native=dataclasses.replace(op, form=form))

    def body(function):
        return dataclasses.replace(function, nodes=tuple(map(node, function.nodes)))

    return dataclasses.replace(program, entry=body(program.entry))
