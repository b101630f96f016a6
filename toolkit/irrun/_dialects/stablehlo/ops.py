"""What the ops of StableHLO are, and those of the dialects that come with it."""

from __future__ import annotations

from ..vocabulary import spelled

# MHLO and CHLO call these ops the same, where they have them.
_STABLEHLO = """
    tuple get_tuple_element size=get_dimension_size call=composite cond=if,case while_loop=while
    elementwise_scan=scan map custom_call
    token=after_all,create_token transfer=infeed,outfeed,send,recv,async_start,async_done
    collective=all_gather,all_to_all,collective_broadcast,collective_permute,partition_id,replica_id
    collective_reduce=all_reduce,reduce_scatter,collective_reduce,cross-replica-sum

    constant identity=copy,optimization_barrier reshape=reshape,dynamic_reshape transpose
    expand=broadcast,broadcast_in_dim,dynamic_broadcast_in_dim slice=slice,set_dimension_size cat=concatenate
    flip=reverse pad=pad,dynamic_pad where=select gather=gather,dynamic_gather,torch_index_select
    dynamic_slice=dynamic_slice,real_dynamic_slice dynamic_update_slice bitcast=bitcast_convert cast=convert
    arange=iota,dynamic_iota full_like=constant_like rng rng_bit_generator

    neg=negate abs real imag complex conj clamp maximum minimum sort topk=topk,top_k
    floor ceil round=round_nearest_afz,round_nearest_even sign compare reduce_precision remainder
    quantize=uniform_quantize dequantize=uniform_dequantize

    add sub=subtract mul=multiply div=divide sqrt square mulhi nextafter=next_after
    bitwise_and=and bitwise_or=or bitwise_xor=xor bitwise_not=not popcnt count_leading_zeros
    shift=shift_left,shift_right_arithmetic,shift_right_logical isfinite=is_finite isinf=is_inf,is_neg_inf,is_pos_inf

    exp=exponential expm1=exponential_minus_one log log1p=log_plus_one pow=power rsqrt cbrt sigmoid=logistic
    sin=sine cos=cosine tan sinh cosh tanh asin=asin,_asin_acos_kernel acos atan asinh acosh atanh atan2
    erf erfc erfinv=erf_inv lgamma digamma polygamma zeta bessel=bessel_i1e

    matmul=dot,dot_general einsum=einsum,unary_einsum ragged_dot conv=convolution,dynamic_conv
    reduce reduce_window scatter select_and_scatter fft cholesky solve=triangular_solve
    batch_norm=batch_norm_inference batch_norm_training norm_backward=batch_norm_grad
"""

_CUSTOM_CALLS = """
    callback=xla_ffi_python_cpu_callback,xla_ffi_partitioned_python_cpu_callback
    identity=LayoutConstraint,Sharding,annotate_device_placement,xla.sdy.FuncResultSharding
    check=shape_assertion,check.eq,check.expect_almost_eq,check.expect_close,check.expect_eq
    topk=TopK,stablehlo.dynamic_top_k approx_topk=ApproxTopK,stablehlo.dynamic_approx_top_k
    reduce_window=stablehlo.dynamic_reduce_window rng_bit_generator=stablehlo.dynamic_rng_bit_generator
    householder_product=ProductOfElementaryHouseholderReflectors
"""
_LAPACK = """
    cholesky=potrf_ffi solve=trsm_ffi factorize=geqrf_ffi,gesdd_ffi,getrf_ffi,syevd_ffi,heevd_ffi
    householder_product=orgqr_ffi,ungqr_ffi
"""

_SHAPE = """
    size=shape_of inner_function=assuming check=cstr_broadcastable,cstr_eq,cstr_require,assuming_all,const_witness
    shape_arithmetic=add,mul,any,broadcast,const_shape,const_size,dim,rank,from_extent_tensor,from_extents,get_extent
    shape_arithmetic=index_to_size,size_to_index,is_broadcastable,num_elements,shape_eq,to_extent_tensor
"""
_SHARDY = """
    identity=data_flow_edge,propagation_barrier,reshard,sharding_constraint check=sharding_group
    block=manual_computation inner_function=named_computation
"""
_CHECKS = """
    check=expect_almost_eq,expect_almost_eq_const,expect_close,expect_eq,expect_eq_const,expect_serialized_eq
    check=expect_true,expect_false,expect_all_true
"""

OPS = {
    **spelled("stablehlo.", _STABLEHLO),
    **spelled("mhlo.", _STABLEHLO),
    **spelled("chlo.", _STABLEHLO),
    **spelled("chlo.broadcast_", _STABLEHLO),
    **spelled("custom_call.mhlo.", _STABLEHLO),
    **spelled("custom_call.", _CUSTOM_CALLS),
    **{op: info for letter in "sdcz" for op, info in spelled(f"custom_call.lapack_{letter}", _LAPACK).items()},
    **spelled("shape.", _SHAPE),
    **spelled("sdy.", _SHARDY),
    **spelled("check.", _CHECKS),
    **spelled("interpreter.", "transfer=print identity=probe inner_function=run_parallel"),
    **spelled("", "identity=builtin.unrealized_conversion_cast"),
}
