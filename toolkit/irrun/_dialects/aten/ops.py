"""What ATen's ops are. An op whose name is canonical, such as `relu`, needs no row."""

from __future__ import annotations

from ..._graph.ops import OpInfo
from ..vocabulary import OPS, spelled

# Without overloads, but where one differs; and without the `_` of an op in place, or the `_copy` of a view's twin.
_ATEN = spelled(
    "",
    """
    check_type=_assert_tensor_metadata
    check=_assert_async,_assert_scalar,sym_constrain_range,sym_constrain_range_for_size
    size=dim,numel,sym_size,sym_numel,stride,sym_stride,sym_storage_offset,sym_is_contiguous,_shape_as_tensor
    shape_arithmetic=is_same_size item=_local_scalar_dense,is_nonzero

    identity=clone,contiguous,alias,detach,lift,lift_fresh,resolve_conj,resolve_neg,positive,list
    reshape=view,view_as,_unsafe_view,reshape_as,_reshape_alias,flatten,unflatten,ravel,squeeze,unsqueeze
    reshape=atleast_1d,atleast_2d,atleast_3d
    bitcast=view.dtype,view_copy.dtype
    expand=expand_as,broadcast_to meshgrid=broadcast_tensors,cartesian_prod
    transpose=t,permute,swapaxes,swapdims,movedim,moveaxis,numpy_T,mT
    slice=narrow gather=select,index,_unsafe_index,index_select,embedding,take,take_along_dim
    split=chunk,split_with_sizes,unsafe_split,unsafe_chunk,unsafe_split_with_sizes,tensor_split,hsplit,vsplit,dsplit
    split=unbind
    cat=concat,concatenate stack=hstack,vstack,dstack,column_stack,row_stack tile=repeat
    flip=fliplr,flipud,rot90 roll=fft_fftshift,fft_ifftshift
    pad=constant_pad_nd,_pad_circular,reflection_pad1d,reflection_pad2d,reflection_pad3d
    pad=replication_pad1d,replication_pad2d,replication_pad3d
    diagonal=linalg_diagonal diag_embed=diag,diagflat channel_shuffle=native_channel_shuffle
    slice_scatter=select_scatter,diagonal_scatter,as_strided_scatter where=masked_fill fill=fill_diagonal
    complex=view_as_complex,view_as_real conj=_conj,_conj_physical,conj_physical,adjoint,mH,matrix_H
    upsample_nearest=upsample_nearest1d,upsample_nearest2d,upsample_nearest3d
    upsample_nearest=_upsample_nearest_exact1d,_upsample_nearest_exact2d,_upsample_nearest_exact3d
    cast=to,_to_copy,type_as

    full=zeros,ones,scalar_tensor full_like=zeros_like,ones_like,new_full,new_zeros,new_ones arange=range
    empty=empty_permuted,empty_strided,resize,resize_as empty_like=new_empty,new_empty_strided
    tril_indices=triu_indices rand_like=randn_like,randint_like
    rand=randn,randint,randperm,random,normal,normal_functional,uniform,bernoulli,exponential,cauchy,geometric
    rand=log_normal,poisson
    dropout=native_dropout random_dropout=feature_dropout,alpha_dropout,feature_alpha_dropout

    abs=absolute neg=negative clamp=clip,clamp_min,clamp_max,hardtanh,relu6
    maximum=max.other,fmax minimum=min.other,fmin amax=max amin=min sort=msort median=nanmedian
    max_pool=max_pool1d,max_pool2d,max_pool3d,max_pool1d_with_indices,max_pool2d_with_indices,max_pool3d_with_indices
    max_pool=adaptive_max_pool1d,adaptive_max_pool2d,adaptive_max_pool3d,fractional_max_pool2d,fractional_max_pool3d
    max_unpool=max_unpool2d,max_unpool3d
    unique=_unique,_unique2,unique_consecutive,unique_dim,unique_dim_consecutive

    trunc=fix sign=sgn round=special_round
    eq=equal ne=not_equal lt=less le=less_equal gt=greater ge=greater_equal
    nonzero=nonzero_numpy,nonzero_static,argwhere remainder=fmod
    quantize=quantize_per_tensor,quantize_per_tensor_dynamic,quantize_per_channel
    quantize=fake_quantize_per_tensor_affine,fake_quantize_per_tensor_affine_cachemask
    quantize=fake_quantize_per_channel_affine,fake_quantize_per_channel_affine_cachemask
    quantize=_fake_quantize_learnable_per_tensor_affine,_fake_quantize_learnable_per_channel_affine
    quantize=_fake_quantize_per_tensor_affine_cachemask_tensor_qparams

    sub=subtract,rsub mul=multiply div=divide,true_divide prelu=_prelu_kernel rrelu=rrelu_with_noise
    bitwise_and=logical_and,__and__,__iand__ bitwise_or=logical_or,__or__,__ior__
    bitwise_xor=logical_xor,__xor__,__ixor__ bitwise_not=logical_not
    shift=bitwise_left_shift,bitwise_right_shift,__lshift__,__rshift__,__ilshift__,__irshift__
    isinf=isposinf,isneginf

    asin=arcsin acos=arccos atan=arctan asinh=arcsinh acosh=arccosh atanh=arctanh atan2=arctan2 pow=float_power
    exp2=special_exp2 expm1=special_expm1 log1p=special_log1p erf=special_erf erfc=special_erfc sigmoid=special_expit
    log_sigmoid=log_sigmoid_forward ndtr=special_ndtr,special_log_ndtr logaddexp=logaddexp2
    logit=special_logit lgamma=special_gammaln digamma=special_digamma,special_psi polygamma=special_polygamma
    erfinv=special_erfinv ndtri=special_ndtri zeta=special_zeta xlogy=special_xlogy,special_xlog1py entr=special_entr
    erfcx=special_erfcx igamma=igammac,special_gammainc,special_gammaincc sinc=special_sinc
    i0=special_i0,special_i0e,special_i1,special_i1e
    bessel=special_airy_ai,special_bessel_j0,special_bessel_j1,special_bessel_y0,special_bessel_y1
    bessel=special_modified_bessel_i0,special_modified_bessel_i1,special_modified_bessel_k0,special_modified_bessel_k1
    bessel=special_scaled_modified_bessel_k0,special_scaled_modified_bessel_k1,special_spherical_bessel_j0
    polynomial=special_hermite_polynomial_h,special_hermite_polynomial_he
    polynomial=special_laguerre_polynomial_l,special_legendre_polynomial_p
    polynomial=special_chebyshev_polynomial_t,special_chebyshev_polynomial_u
    polynomial=special_chebyshev_polynomial_v,special_chebyshev_polynomial_w
    polynomial=special_shifted_chebyshev_polynomial_t,special_shifted_chebyshev_polynomial_u
    polynomial=special_shifted_chebyshev_polynomial_v,special_shifted_chebyshev_polynomial_w

    linear=addmm matmul=mm,bmm,mv,dot,vdot,linalg_matmul,linalg_vecdot baddbmm=addbmm,addmv
    einsum=tensordot,inner,outer,ger kron=addr cross=linalg_cross multi_dot=chain_matmul,linalg_multi_dot
    conv=conv1d,conv2d,conv3d,convolution,_convolution,_convolution_mode
    conv_transpose=conv_transpose1d,conv_transpose2d,conv_transpose3d integer_product=_int_mm
    rnn=rnn_relu,rnn_tanh,rnn_relu_cell,rnn_tanh_cell,lstm,lstm_cell,gru,gru_cell,mkldnn_rnn_layer
    rnn=_thnn_fused_gru_cell,_thnn_fused_lstm_cell

    avg_pool=avg_pool1d,avg_pool2d,avg_pool3d
    adaptive_avg_pool=adaptive_avg_pool1d,adaptive_avg_pool2d,adaptive_avg_pool3d
    adaptive_avg_pool=_adaptive_avg_pool2d,_adaptive_avg_pool3d
    index_put=_index_put_impl,_unsafe_index_put,put scatter_reduce=scatter_add
    embedding_bag=_embedding_bag,_embedding_bag_forward_only
    logcumsumexp=_logcumsumexp
    fft=stft,istft,_fft_c2c,_fft_c2r,_fft_r2c,fft_fft,fft_fft2,fft_fftn,fft_ifft,fft_ifft2,fft_ifftn
    fft=fft_rfft,fft_rfft2,fft_rfftn,fft_irfft,fft_irfft2,fft_irfftn
    fft=fft_hfft,fft_hfft2,fft_hfftn,fft_ihfft,fft_ihfft2,fft_ihfftn
    upsample=upsample_linear1d,upsample_bilinear2d,upsample_bicubic2d,upsample_trilinear3d
    upsample=_upsample_bilinear2d_aa,_upsample_bicubic2d_aa,_upsample_lanczos2d_aa
    grid_sampler=grid_sampler_2d,grid_sampler_3d

    layer_norm=native_layer_norm rms_norm=_fused_rms_norm group_norm=native_group_norm
    batch_norm=native_batch_norm,_native_batch_norm_legit,_native_batch_norm_legit_no_training
    batch_norm=_native_batch_norm_legit_functional,_batch_norm_no_update,_batch_norm_impl_index
    batch_norm=_batch_norm_with_update,_batch_norm_with_update_functional,cudnn_batch_norm,miopen_batch_norm
    var=std,var_mean,std_mean norm=linalg_vector_norm,linalg_norm,linalg_matrix_norm,frobenius_norm
    logsumexp=special_logsumexp softmax=_softmax,_safe_softmax,_masked_softmax,special_softmax
    log_softmax=_log_softmax,special_log_softmax
    attention=scaled_dot_product_attention,_scaled_dot_product_attention_math,_native_multi_head_attention
    attention=_scaled_dot_product_flash_attention,_scaled_dot_product_flash_attention_for_cpu
    attention=_scaled_dot_product_efficient_attention,_scaled_dot_product_cudnn_attention
    attention=_scaled_dot_product_fused_attention_overrideable
    attention=_efficient_attention_forward,_flash_attention_forward
    normalize=_weight_norm,_weight_norm_interface,renorm
    distance=cdist,_cdist_forward,pdist,_pdist_forward,dist,pairwise_distance,cosine_similarity,kl_div
    loss=mse_loss,l1_loss,smooth_l1_loss,huber_loss,binary_cross_entropy,binary_cross_entropy_with_logits
    loss=soft_margin_loss,margin_ranking_loss,hinge_embedding_loss,cosine_embedding_loss,triplet_margin_loss
    loss=poisson_nll_loss
    nll_loss=nll_loss_nd,nll_loss2d,nll_loss_forward,nll_loss2d_forward
    nll_loss=multi_margin_loss,multilabel_margin_loss,multilabel_margin_loss_forward,ctc_loss,_ctc_loss
    cross_entropy=cross_entropy_loss

    slice_scatter=slice_backward,select_backward,diagonal_backward,masked_scatter_backward
    threshold_backward=hardtanh_backward,hardshrink_backward,softshrink_backward
    piecewise_backward=leaky_relu_backward,_prelu_kernel_backward,rrelu_with_noise_backward
    piecewise_backward=hardsigmoid_backward,hardswish_backward dropout_backward=native_dropout_backward
    activation_backward=sigmoid_backward,tanh_backward,log_sigmoid_backward,gelu_backward,silu_backward,mish_backward
    activation_backward=softplus_backward,elu_backward,glu_backward,logit_backward
    loss_backward=mse_loss_backward,smooth_l1_loss_backward,huber_loss_backward,soft_margin_loss_backward
    loss_backward=binary_cross_entropy_backward nll_loss_backward=nll_loss2d_backward
    pool_backward=avg_pool2d_backward,avg_pool3d_backward,_adaptive_avg_pool2d_backward,_adaptive_avg_pool3d_backward
    pool_backward=max_pool2d_with_indices_backward,max_pool3d_with_indices_backward
    pool_backward=adaptive_max_pool2d_backward,adaptive_max_pool3d_backward
    window_backward=unfold_backward,reflection_pad1d_backward,reflection_pad2d_backward,reflection_pad3d_backward
    window_backward=replication_pad1d_backward,replication_pad2d_backward,replication_pad3d_backward
    window_backward=upsample_nearest1d_backward,upsample_nearest2d_backward,upsample_nearest3d_backward
    window_backward=_upsample_nearest_exact1d_backward,_upsample_nearest_exact2d_backward
    window_backward=_upsample_nearest_exact3d_backward
    upsample_backward=upsample_linear1d_backward,upsample_bilinear2d_backward,upsample_bicubic2d_backward
    upsample_backward=upsample_trilinear3d_backward,_upsample_bilinear2d_aa_backward,_upsample_bicubic2d_aa_backward
    upsample_backward=_upsample_lanczos2d_aa_backward,grid_sampler_2d_backward,grid_sampler_3d_backward
    embedding_backward=embedding_dense_backward,_embedding_bag_backward,_embedding_bag_per_sample_weights_backward
    norm_backward=native_layer_norm_backward,native_group_norm_backward,native_batch_norm_backward,batch_norm_backward
    norm_backward=_fused_rms_norm_backward,_weight_norm_interface_backward
    softmax_backward=_softmax_backward_data,_log_softmax_backward_data
    attention_backward=_scaled_dot_product_flash_attention_for_cpu_backward
    optimizer_step=_fused_adam,_fused_adamw,_fused_sgd,_fused_adagrad

    cholesky=linalg_cholesky,linalg_cholesky_ex
    solve=cholesky_solve,triangular_solve,linalg_solve,linalg_solve_ex,_linalg_solve_ex,linalg_solve_triangular
    solve=linalg_tensorsolve,linalg_lstsq,lu_solve,linalg_lu_solve,linalg_ldl_solve
    inverse=cholesky_inverse,pinverse,linalg_inv,linalg_inv_ex,linalg_pinv,linalg_tensorinv,linalg_cond
    det=linalg_det,_linalg_det logdet=slogdet,linalg_slogdet,_linalg_slogdet matrix_power=linalg_matrix_power
    factorize=qr,linalg_qr,geqrf,svd,linalg_svd,_linalg_svd,linalg_svdvals,linalg_eig,linalg_eigvals,_linalg_eigvals
    factorize=linalg_eigh,_linalg_eigh,linalg_eigvalsh,linalg_lu,linalg_lu_factor,linalg_lu_factor_ex,_lu_with_info
    factorize=linalg_ldl_factor,linalg_ldl_factor_ex
    matrix_exp=linalg_matrix_exp matrix_rank=linalg_matrix_rank householder_product=linalg_householder_product,orgqr
    """,
)

# Those that it does not share with ATen.
_PRIMS = spelled(
    "",
    """
    identity=view_of,device_put reshape=collapse,collapse_view,split_dim expand=broadcast_in_dim flip=rev
    cast=convert_element_type arange=iota shift=shift_left,shift_right_arithmetic erfinv=erf_inv
    bessel=bessel_i0,bessel_i0e,bessel_i1,bessel_i1e,bessel_j0,bessel_j1,spherical_bessel_j0
    """,
)

_QUANTIZED = spelled(
    "",
    """
    quantize=quantize_per_token,quantize_per_channel_group,fake_quant_per_channel
    dequantize=dequantize_per_tensor,dequantize_per_channel,dequantize_per_token,dequantize_per_channel_group
    choose_qparams=choose_qparams,choose_qparams_symmetric,choose_qparams_per_token,choose_qparams_per_token_asymmetric
    cast=convert_element_type
    """,
)

_HIGHER_ORDER = spelled(
    "",
    """
    cond while_loop scan=scan,associative_scan,map_impl flex_attention
    mode_block=wrap_with_autocast,wrap_with_set_grad_enabled
    """,
)
# By the family of the op that it applies to each tensor.
_FOREACH = {
    "exact": "foreach_select",
    "casts": "foreach_select",
    "steps": "foreach_step",
    "arithmetic": "foreach_arithmetic",
    "norm": "foreach_norm",
}
_TABLES = {"aten": _ATEN, "prims": _ATEN | _PRIMS, "quantized_decomposed": _ATEN | _QUANTIZED}
NAMESPACES = (*_TABLES, "higher_order")


def info(op: str) -> OpInfo | None:
    namespace, _, overloaded = op.partition(".")
    if namespace == "higher_order":  # The regions of any of them are code.
        return _HIGHER_ORDER.get(overloaded, OPS["block"])
    name = overloaded.partition(".")[0]
    table, functional = _TABLES.get(namespace, {}), name.removesuffix("_")
    if table and name.startswith("_foreach_"):
        plain = info(f"{namespace}.{functional.removeprefix('_foreach_')}")
        return OPS[_FOREACH.get(plain.family, "foreach_function")] if plain else None
    for each in (overloaded, name, functional, functional.removesuffix("_copy")):
        if found := table.get(each) or OPS.get(each):
            return found
    return None
