"""What IREE's ops are."""

from ..vocabulary import spelled

_FLOW = """
    constant=tensor.constant identity=tensor.dynamic_constant,tensor.tie_shape,tensor.clone,tensor.transfer
    identity=tensor.barrier,dispatch.tie_shape reshape=tensor.reshape bitcast=tensor.bitcast expand=tensor.splat
    empty=tensor.empty
    dynamic_slice=tensor.slice dynamic_update_slice=tensor.update,tensor.store gather=tensor.load
    block=dispatch,dispatch.workgroups,dispatch.region
"""
_IN_DISPATCHES = """
    dynamic_slice=dispatch.tensor.load dynamic_update_slice=dispatch.tensor.store identity=dispatch.workload.ordinal
"""
_LINALG_EXT = """
    sort scatter gather elementwise_scan=scan fft structured=topk,topk_v2,arg_compare,map_load,map_store
    structured=attention,online_attention,map_gather,map_scatter
    conv=winograd.input_transform,winograd.output_transform
    conv=winograd.filter_transform
"""

OPS = {
    **spelled("util.", "constant=unfoldable_constant identity=optimization_barrier,global.load.indirect,assume.int"),
    **spelled("util.", "block=global.load,global.address token=null transfer=global.store"),
    **spelled("flow.", _FLOW + _IN_DISPATCHES),
    **spelled("iree_tensor_ext.", f"identity=compute_barrier.start,compute_barrier.end bitcast {_IN_DISPATCHES}"),
    **spelled("iree_linalg_ext.", _LINALG_EXT),
    **spelled("hal.", "identity=tensor.import,tensor.export,tensor.barrier,tensor.alias size=buffer_view.dim"),
    **spelled("hal.", "token=devices.get,fence.create,fence.await,fence.signal"),
}
