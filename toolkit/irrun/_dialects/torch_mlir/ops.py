"""What the ops of the torch dialect are. Most are ATen's, after `torch.`."""

from __future__ import annotations

from ..._graph.ops import OpInfo, declared
from ..vocabulary import spelled

_OWN = spelled(
    "torch.",
    """
    list=prim.ListConstruct optional=derefine tuple=prim.TupleConstruct unpack=prim.ListUnpack,prim.TupleUnpack
    annotation=symbolic_int,bind_symbolic_shape check=runtime.assert
    cond=prim.If while_loop=prim.Loop inner_function=shape.calculate,dtype.calculate
    constant=constant.int,constant.float,constant.bool,constant.number,constant.str,constant.device,constant.none
    constant=vtensor.literal,tensor.literal
    full=prim.NumToTensor.Scalar,aten.tensor,aten.tensor.int,aten.tensor.float,aten.tensor.bool
    identity=tensor_static_info_cast,prim.unchecked_cast,copy.to_tensor,copy.to_vtensor copy=overwrite.tensor.contents
    """,
) | spelled("torch_c.", "identity=to_builtin_tensor,from_builtin_tensor,to_i1,to_i64,to_f64,from_i1,from_i64,from_f64")


def info(op: str) -> OpInfo | None:
    return _OWN.get(op) or (declared(op.removeprefix("torch.")) if op.startswith("torch.") else None)
