"""What ONNX's ops are, and those that ONNX Runtime adds."""

from __future__ import annotations

from ..vocabulary import spelled

_STANDARD = """
    cond=If while_loop=Loop for_loop=Scan,SequenceMap size=Shape,Size shape_arithmetic=SequenceLength,OptionalHasElement
    sequence_op=SequenceAt,SequenceConstruct,SequenceEmpty,SequenceErase,SequenceInsert,Optional,OptionalGetElement

    identity=Identity constant=Constant reshape=Reshape,Flatten,Squeeze,Unsqueeze expand=Expand transpose=Transpose
    slice=Slice split=Split,SplitToSequence cat=Concat,ConcatFromSequence tile=Tile flip=ReverseSequence trilu=Trilu
    pad=Pad,CenterCropPad where=Where pixel_shuffle=DepthToSpace pixel_unshuffle=SpaceToDepth masked_select=Compress
    gather=Gather,GatherElements,GatherND dynamic_update_slice=TensorScatter bitcast=BitCast cast=Cast,CastLike

    full=ConstantOfShape eye=EyeLike one_hot=OneHot arange=Range affine_grid_generator=AffineGrid
    window=BlackmanWindow,HammingWindow,HannWindow,MelWeightMatrix dropout=Dropout multinomial=Multinomial
    rand=RandomNormal,RandomUniform,Bernoulli rand_like=RandomNormalLike,RandomUniformLike

    neg=Neg abs=Abs relu=Relu clamp=Clip maximum=Max minimum=Min amax=ReduceMax amin=ReduceMin topk=TopK
    max_pool=MaxPool,GlobalMaxPool,MaxRoiPool max_unpool=MaxUnpool unique=Unique non_max_suppression=NonMaxSuppression

    floor=Floor ceil=Ceil round=Round sign=Sign threshold=ThresholdedRelu hardshrink=Shrink
    eq=Equal lt=Less le=LessOrEqual gt=Greater ge=GreaterOrEqual argmax=ArgMax argmin=ArgMin hardmax=Hardmax
    nonzero=NonZero remainder=Mod
    quantize=QuantizeLinear,DynamicQuantizeLinear dequantize=DequantizeLinear
    quantized_product=QLinearConv,QLinearMatMul

    add=Add sub=Sub mul=Mul div=Div reciprocal=Reciprocal sqrt=Sqrt elementwise_sum=Sum elementwise_mean=Mean
    hardsigmoid=HardSigmoid hardswish=HardSwish leaky_relu=LeakyRelu prelu=PRelu rotary_embedding=RotaryEmbedding
    bitwise_and=And,BitwiseAnd bitwise_or=Or,BitwiseOr bitwise_xor=Xor,BitwiseXor bitwise_not=Not,BitwiseNot
    shift=BitShift isnan=IsNaN isinf=IsInf

    exp=Exp expm1=Expm1 log=Log log1p=Log1p pow=Pow sin=Sin cos=Cos tan=Tan sinh=Sinh cosh=Cosh tanh=Tanh
    asin=Asin acos=Acos atan=Atan asinh=Asinh acosh=Acosh atanh=Atanh erf=Erf sigmoid=Sigmoid silu=Swish
    elu=Elu selu=Selu celu=Celu gelu=Gelu softplus=Softplus softsign=Softsign mish=Mish

    linear=Gemm matmul=MatMul einsum=Einsum conv=Conv conv_transpose=ConvTranspose deform_conv=DeformConv
    causal_conv=CausalConvWithState integer_product=ConvInteger,MatMulInteger rnn=RNN,GRU,LSTM det=Det

    sum=ReduceSum mean=ReduceMean cumsum=CumSum reduce_norm=ReduceL1,ReduceL2,ReduceSumSquare col2im=Col2Im
    avg_pool=AveragePool adaptive_avg_pool=GlobalAveragePool lp_pool=LpPool,GlobalLpPool
    scatter=Scatter,ScatterElements,ScatterND prod=ReduceProd cumprod=CumProd reduce_log_sum=ReduceLogSum
    logsumexp=ReduceLogSumExp logcumsumexp=LogCumSumExp fft=DFT,STFT
    upsample=Resize,Upsample grid_sampler=GridSample roi_align=RoiAlign

    layer_norm=LayerNormalization,SimplifiedLayerNormalization rms_norm=RMSNormalization group_norm=GroupNormalization
    batch_norm=BatchNormalization instance_norm=InstanceNormalization
    normalize=LRN,LpNormalization,MeanVarianceNormalization
    softmax=Softmax log_softmax=LogSoftmax attention=Attention,LinearAttention,FlexAttention
    nll_loss=NegativeLogLikelihoodLoss cross_entropy=SoftmaxCrossEntropyLoss
"""

_MICROSOFT = """
    gelu=Gelu fused_gelu=BiasGelu,FastGelu,QuickGelu rotary_embedding=RotaryEmbedding
    attention=Attention,MultiHeadAttention,GroupQueryAttention
    layer_norm=EmbedLayerNormalization,SkipLayerNormalization,SkipSimplifiedLayerNormalization
    fused_product=FusedConv,FusedGemm fused_matmul=FusedMatMul
    max_pool=NhwcMaxPool quantize=QuantizeLinear dequantize=DequantizeLinear
    quantized_arithmetic=QLinearAdd,QLinearMul,QLinearSigmoid,QLinearLeakyRelu,QLinearWhere
    quantized_product=QGemm,QLinearConv,DynamicQuantizeMatMul quantized_cat=QLinearConcat
    quantized_pool=QLinearAveragePool,QLinearGlobalAveragePool quantized_softmax=QLinearSoftmax
    quantized_rnn=DynamicQuantizeLSTM quantized_attention=QAttention quantized_layer_norm=QEmbedLayerNormalization
    integer_product=MatMulIntegerToFloat matmul_nbits=MatMulNBits,MatMulBnb4 quantized_gather=GatherBlockQuantized
"""

OPS = spelled("onnx.", _STANDARD) | spelled("com.microsoft.", _MICROSOFT)
