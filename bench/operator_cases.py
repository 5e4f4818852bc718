"""One node of each operator, at a size that real models use.

An input is an array that the request brings, with its first axis open, or one `Stored` in the file.
"""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from cases import Array

RANDOM = np.random.default_rng(0)
FEATURES, TOKENS, HEADS = (1, 64, 56, 56), (4, 128, 768), (4, 12, 128, 64)


@dataclass(frozen=True)
class Stored:
    array: Array


@dataclass(frozen=True)
class Case:
    inputs: tuple[Array | Stored | None, ...]
    outputs: int = 1
    attributes: dict[str, Any] = field(default_factory=dict)


def real(*shape: int) -> Array:
    return RANDOM.standard_normal(shape, np.float32)


def unit(*shape: int) -> Array:
    return RANDOM.uniform(0.05, 0.95, shape).astype(np.float32)


def below(limit: int, *shape: int, dtype: type = np.int64) -> Array:
    return RANDOM.integers(0, limit, shape).astype(dtype)


def codes(*shape: int) -> Array:
    return below(256, *shape, dtype=np.uint8)


def weights(*shape: int) -> Stored:
    return Stored(real(*shape) / 16)


def signed(*shape: int) -> Stored:
    return Stored(below(127, *shape, dtype=np.int8) - 63)


def ints(*values: int) -> Stored:
    return Stored(np.array(values, np.int64))


def number(value: float, dtype: type = np.float32) -> Stored:
    return Stored(np.array(value, dtype))


def boxes(count: int) -> Array:
    corner = 700 * unit(count, 2)
    return np.concatenate([corner, corner + 150 * unit(count, 2)], 1)


def node(*inputs: Array | Stored | None, outputs: int = 1, **attributes: Any) -> Case:
    return Case(inputs, outputs, attributes)


SCALE, ZERO = number(0.05), number(120, np.uint8)
STEP, SIGNED_ZERO = number(0.002), number(0, np.int8)
WINDOW: dict[str, Any] = {"kernel_shape": [3, 3], "strides": [2, 2], "pads": [1] * 4}
SAME: dict[str, Any] = {"pads": [1] * 4}


def quantized(*shape: int) -> tuple[Array, Stored, Stored]:
    return codes(*shape), SCALE, ZERO


def recurrent(gates: int) -> Case:
    return node(
        real(100, 1, 256),
        weights(1, gates * 256, 256),
        weights(1, gates * 256, 256),
        hidden_size=256,
    )


Maker = Callable[[], Case]

#: By the names of the operators that take such inputs.
STANDARD: dict[str, Maker] = {
    "Abs Asinh Atan Ceil Celu Cos Cosh Elu Erf Exp Floor Gelu HardSigmoid HardSwish IsInf IsNaN "
    "LeakyRelu Mish Neg Relu Round Selu Shrink Sigmoid Sign Sin Sinh Softplus Softsign Swish Tan "
    "Tanh ThresholdedRelu Dropout Flatten Identity Shape Size Softmax LogSoftmax Hardmax "
    "LpNormalization Trilu RandomNormalLike RandomUniformLike": lambda: node(real(*TOKENS)),
    "Acos Asin Atanh Bernoulli Log Reciprocal Sqrt": lambda: node(unit(*TOKENS)),
    "Acosh": lambda: node(1 + unit(*TOKENS)),
    "Add Sub Mul Div Min Max Mean Sum Equal Less LessOrEqual Greater GreaterOrEqual "
    "SwiGLU": lambda: node(real(*TOKENS), real(*TOKENS)),
    "Pow": lambda: node(unit(*TOKENS), number(1.5)),
    "And Or Xor": lambda: node(real(*TOKENS) > 0, real(*TOKENS) > 0),
    "Not NonZero": lambda: node(real(*TOKENS) > 1),
    "BitwiseAnd BitwiseOr BitwiseXor Mod": lambda: node(
        below(9999, *TOKENS), 1 + below(99, *TOKENS)
    ),
    "BitwiseNot": lambda: node(below(9999, *TOKENS)),
    "BitShift": lambda: node(codes(*TOKENS), number(4, np.uint8), direction="RIGHT"),
    "BitCast": lambda: node(real(*TOKENS), to=6),
    "Cast": lambda: node(real(*TOKENS), to=10),
    "CastLike": lambda: node(below(99, *TOKENS), number(0)),
    "Clip": lambda: node(real(*TOKENS), number(0), number(6)),
    "Where": lambda: node(real(*TOKENS) > 0, real(*TOKENS), real(*TOKENS)),
    "PRelu": lambda: node(real(*FEATURES), weights(64, 1, 1)),
    "Affine ParametricSoftplus ScaledTanh": lambda: node(real(*TOKENS), alpha=0.5, beta=2.0),
    "Scale": lambda: node(real(*TOKENS), scale=2.0),
    "ImageScaler": lambda: node(real(1, 3, 416, 416), scale=2.0, bias=[1.0, 2.0, 3.0]),
    "ReduceL1 ReduceL2 ReduceLogSum ReduceLogSumExp ReduceMax ReduceMean ReduceMin ReduceProd "
    "ReduceSum ReduceSumSquare": lambda: node(0.5 + unit(*TOKENS), ints(-1)),
    "ArgMax ArgMin": lambda: node(real(8, 50257), axis=-1),
    "CumSum CumProd": lambda: node(0.5 + unit(*TOKENS), number(1, np.int64)),
    "TopK": lambda: node(real(1, 200_000), ints(1000), outputs=2),
    "Unique": lambda: node(below(3000, 50_000), outputs=4),
    "Compress": lambda: node(real(20_000, 16), real(20_000) > 0, axis=0),
    "MatMul": lambda: node(real(*TOKENS), weights(768, 768)),
    "Gemm": lambda: node(real(512, 768), weights(768, 768), weights(768), transB=1),
    "Einsum": lambda: node(real(*HEADS), real(*HEADS), equation="bhqd,bhkd->bhqk"),
    "Det": lambda: node(real(1000, 3, 3)),
    "Conv": lambda: node(real(*FEATURES), weights(64, 64, 3, 3), **SAME),
    "ConvTranspose": lambda: node(real(*FEATURES), weights(64, 32, 4, 4), strides=[2, 2], **SAME),
    "DeformConv": lambda: node(real(*FEATURES), weights(64, 64, 3, 3), real(1, 18, 56, 56), **SAME),
    "Col2Im": lambda: node(real(1, 64 * 9, 56 * 56), ints(56, 56), ints(3, 3), **SAME),
    "AveragePool LpPool MaxPool": lambda: node(real(1, 64, 112, 112), **WINDOW),
    "MaxUnpool": lambda: node(
        real(*FEATURES),
        4 * np.arange(64 * 56 * 56).reshape(FEATURES),
        kernel_shape=[2, 2],
        strides=[2, 2],
    ),
    "GlobalAveragePool GlobalLpPool GlobalMaxPool MeanVarianceNormalization": lambda: node(
        real(*FEATURES)
    ),
    "BatchNormalization": lambda: node(real(*FEATURES), *(Stored(unit(64)) for _ in range(4))),
    "InstanceNormalization": lambda: node(real(*FEATURES), weights(64), weights(64)),
    "GroupNormalization": lambda: node(real(*FEATURES), weights(64), weights(64), num_groups=32),
    "LayerNormalization RMSNormalization SimplifiedLayerNormalization": lambda: node(
        real(*TOKENS), weights(768)
    ),
    "LRN": lambda: node(real(*FEATURES), size=5),
    "Attention": lambda: node(real(*HEADS), real(*HEADS), real(*HEADS)),
    "RotaryEmbedding": lambda: node(
        real(*HEADS), weights(512, 32), weights(512, 32), below(512, 4, 128)
    ),
    "RNN": lambda: recurrent(1),
    "GRU": lambda: recurrent(3),
    "LSTM": lambda: recurrent(4),
    "Resize": lambda: node(
        real(*FEATURES), None, Stored(np.array([1, 1, 2, 2], np.float32)), mode="linear"
    ),
    "Upsample": lambda: node(real(*FEATURES), Stored(np.array([1, 1, 2, 2], np.float32))),
    "GridSample": lambda: node(real(*FEATURES), 2 * unit(1, 56, 56, 2) - 1),
    "AffineGrid": lambda: node(real(1, 2, 3), ints(1, 3, 256, 256)),
    "RoiAlign": lambda: node(
        real(1, 256, 50, 50),
        boxes(300),
        below(1, 300),
        output_height=7,
        output_width=7,
        spatial_scale=1 / 16,
    ),
    "MaxRoiPool": lambda: node(
        real(1, 256, 50, 50),
        np.pad(boxes(300), ((0, 0), (1, 0))),
        pooled_shape=[7, 7],
        spatial_scale=1 / 16,
    ),
    "NonMaxSuppression": lambda: node(
        boxes(8400)[None], unit(1, 80, 8400) ** 40, ints(100), number(0.5), number(0.1)
    ),
    "DFT": lambda: node(real(32, 1000, 1)),
    "STFT": lambda: node(real(1, 160_000, 1), number(160, np.int64), Stored(unit(400))),
    "BlackmanWindow HammingWindow HannWindow": lambda: node(np.array(1024)),
    "MelWeightMatrix": lambda: node(
        *map(np.array, (80, 400, 16000, np.float32(0), np.float32(8000)))
    ),
    "Transpose": lambda: node(real(*HEADS), perm=[0, 2, 1, 3]),
    "Reshape": lambda: node(real(*TOKENS), ints(0, 0, 12, 64)),
    "Squeeze Unsqueeze": lambda: node(real(4, 1, 128, 768), ints(1)),
    "Concat": lambda: node(real(*FEATURES), real(*FEATURES), axis=1),
    "Split": lambda: node(real(*TOKENS), outputs=3, axis=-1, num_outputs=3),
    "Slice DynamicSlice": lambda: node(real(*TOKENS), ints(0), ints(384), ints(2)),
    "Crop": lambda: node(real(*FEATURES), border=[4] * 4),
    "CenterCropPad": lambda: node(real(*FEATURES), ints(48, 64), axes=[2, 3]),
    "Pad": lambda: node(real(*FEATURES), ints(0, 0, 3, 3, 0, 0, 3, 3), mode="reflect"),
    "Expand": lambda: node(real(4, 1, 768), ints(1, 128, 1)),
    "Tile": lambda: node(real(4, 1, 768), ints(1, 128, 1)),
    "DepthToSpace SpaceToDepth": lambda: node(real(*FEATURES), blocksize=2),
    "ReverseSequence": lambda: node(real(128, 4, 768), 1 + below(128, 4)),
    "Gather": lambda: node(weights(30522, 768), below(30522, 4, 128)),
    "GatherElements": lambda: node(real(*TOKENS), below(768, *TOKENS), axis=2),
    "GatherND": lambda: node(real(*TOKENS), below(4, 500, 2)),
    "Scatter ScatterElements": lambda: node(
        real(512, 768), unit(512, 768).argsort(), real(512, 768), axis=1
    ),
    "ScatterND": lambda: node(
        real(4096, 768), RANDOM.permutation(4096)[:500, None], real(500, 768)
    ),
    "TensorScatter": lambda: node(real(*HEADS), real(4, 12, 1, 64), below(128, 4)),
    "OneHot": lambda: node(
        below(1000, 4, 128), number(1000, np.int64), Stored(np.array([0, 1], np.float32))
    ),
    "ConstantOfShape": lambda: node(np.array(TOKENS)),
    "EyeLike": lambda: node(real(512, 512)),
    "Range": lambda: node(number(0, np.int64), np.array(100_000), number(1, np.int64)),
    "RandomNormal RandomUniform": lambda: node(shape=TOKENS),
    "Multinomial": lambda: node(real(8, 50257)),
    "NegativeLogLikelihoodLoss SoftmaxCrossEntropyLoss": lambda: node(
        real(512, 1000), below(1000, 512)
    ),
    "TfIdfVectorizer": lambda: node(
        below(2000, 64, 128),
        mode="TF",
        min_gram_length=1,
        max_gram_length=1,
        max_skip_count=0,
        ngram_counts=[0],
        ngram_indexes=range(1000),
        pool_int64s=range(1000),
    ),
    "QuantizeLinear": lambda: node(real(*TOKENS), SCALE, ZERO),
    "DequantizeLinear": lambda: node(*quantized(*TOKENS)),
    "DynamicQuantizeLinear": lambda: node(real(*TOKENS), outputs=3),
    "MatMulInteger": lambda: node(codes(*TOKENS), signed(768, 768), ZERO),
    "QLinearMatMul": lambda: node(
        *quantized(*TOKENS), signed(768, 768), STEP, SIGNED_ZERO, number(0.5), ZERO
    ),
    "ConvInteger": lambda: node(codes(*FEATURES), signed(64, 64, 3, 3), ZERO, **SAME),
    "QLinearConv": lambda: node(
        *quantized(*FEATURES), signed(64, 64, 3, 3), STEP, SIGNED_ZERO, number(0.5), ZERO, **SAME
    ),
}

ML: dict[str, Maker] = {
    "ArrayFeatureExtractor": lambda: node(real(1000, 100), Stored(below(100, 30))),
    "Binarizer Normalizer": lambda: node(unit(1000, 100)),
    "FeatureVectorizer": lambda: node(real(1000, 60), real(1000, 40), inputdimensions=[60, 40]),
    "Imputer": lambda: node(
        real(1000, 100), imputed_value_floats=[0.5], replaced_value_float=np.nan
    ),
    "Scaler": lambda: node(real(1000, 100), offset=real(100), scale=real(100)),
    "LinearRegressor": lambda: node(real(1000, 100), coefficients=real(100), intercepts=[0.5]),
    "LinearClassifier": lambda: node(
        real(1000, 100),
        outputs=2,
        coefficients=real(1000),
        intercepts=real(10),
        classlabels_ints=range(10),
    ),
    "SVMRegressor": lambda: node(
        real(1000, 20),
        kernel_type="RBF",
        kernel_params=[0.05, 0.0, 3.0],
        n_supports=500,
        support_vectors=real(10_000),
        coefficients=real(500),
        rho=[0.5],
    ),
    "SVMClassifier": lambda: node(
        real(1000, 20),
        outputs=2,
        kernel_type="RBF",
        kernel_params=[0.05, 0.0, 3.0],
        vectors_per_class=[250, 250],
        support_vectors=real(10_000),
        coefficients=real(500),
        rho=[0.5],
        classlabels_ints=[0, 1],
    ),
}

MICROSOFT: dict[str, Maker] = {
    "Gelu FastGelu QuickGelu": lambda: node(real(*TOKENS)),
    "BiasGelu BiasSplitGelu": lambda: node(real(1, 256, 2560), weights(2560)),
    "BiasAdd": lambda: node(real(1, 1024, 640), weights(640), real(1, 1024, 640)),
    "SkipLayerNormalization SkipSimplifiedLayerNormalization": lambda: node(
        real(*TOKENS), real(*TOKENS), weights(768)
    ),
    "GroupNorm": lambda: node(
        real(1, 32, 32, 320), weights(320), weights(320), groups=32, activation=1
    ),
    "SkipGroupNorm": lambda: node(
        real(1, 32, 32, 320),
        weights(320),
        weights(320),
        real(1, 32, 32, 320),
        groups=32,
        activation=1,
    ),
    "EmbedLayerNormalization": lambda: node(
        below(30522, 4, 128, dtype=np.int32),
        None,
        weights(30522, 768),
        weights(512, 768),
        None,
        weights(768),
        weights(768),
        outputs=2,
    ),
    "Attention": lambda: node(real(*TOKENS), weights(768, 2304), weights(2304), num_heads=12),
    "QAttention": lambda: node(
        codes(*TOKENS),
        signed(768, 2304),
        weights(2304),
        number(0.01),
        STEP,
        None,
        ZERO,
        SIGNED_ZERO,
        num_heads=12,
    ),
    "MultiHeadAttention": lambda: node(real(*TOKENS), real(*TOKENS), real(*TOKENS), num_heads=12),
    "GroupQueryAttention": lambda: node(
        real(1, 1, 2048),
        real(1, 1, 512),
        real(1, 1, 512),
        real(1, 8, 512, 64),
        real(1, 8, 512, 64),
        np.array([511], np.int32),
        np.array(512, np.int32),
        outputs=3,
        num_heads=32,
        kv_num_heads=8,
    ),
    "RotaryEmbedding": lambda: node(
        real(*HEADS), below(512, 4, 128), weights(512, 32), weights(512, 32)
    ),
    "FusedConv": lambda: node(
        real(*FEATURES), weights(64, 64, 3, 3), weights(64), activation="Relu", **SAME
    ),
    "NhwcConv": lambda: node(real(1, 56, 56, 64), weights(64, 3, 3, 64), **SAME),
    "FusedGemm": lambda: node(real(512, 768), weights(768, 768), weights(768), activation="Relu"),
    "FusedMatMul": lambda: node(real(*HEADS), real(*HEADS), transB=1, alpha=0.125),
    "MatMulNBits": lambda: node(
        real(1, 2048),
        Stored(codes(2048, 64, 16)),
        weights(2048 * 64),
        K=2048,
        N=2048,
        bits=4,
        block_size=32,
    ),
    "MatMulBnb4": lambda: node(
        real(1, 2048),
        Stored(codes(2048 * 1024)),
        weights(2048 * 32),
        K=2048,
        N=2048,
        quant_type=1,
        block_size=64,
    ),
    "GatherBlockQuantized": lambda: node(
        Stored(codes(30522, 384)), below(30522, 4, 128), weights(30522, 24), block_size=32
    ),
    "QuantizeLinear": STANDARD["QuantizeLinear"],
    "DequantizeLinear": STANDARD["DequantizeLinear"],
    "DynamicQuantizeMatMul": lambda: node(real(*TOKENS), signed(768, 768), STEP),
    "MatMulIntegerToFloat": lambda: node(codes(*TOKENS), signed(768, 768), SCALE, STEP, ZERO),
    "QGemm": lambda: node(*quantized(512, 768), signed(768, 768), STEP, SIGNED_ZERO),
    "QLinearAdd QLinearMul": lambda: node(
        *quantized(*FEATURES), *quantized(*FEATURES), number(0.123), ZERO
    ),
    "QLinearLeakyRelu QLinearSigmoid QLinearGlobalAveragePool": lambda: node(
        *quantized(*FEATURES), STEP, ZERO
    ),
    "QLinearAveragePool": lambda: node(*quantized(*FEATURES), SCALE, ZERO, **WINDOW),
    "QLinearSoftmax": lambda: node(
        *quantized(*TOKENS), number(1 / 256), number(0, np.uint8), opset=13
    ),
    "QLinearConcat": lambda: node(
        number(0.07), ZERO, *quantized(*FEATURES), *quantized(*FEATURES), axis=1
    ),
    "QLinearWhere": lambda: node(
        real(*FEATURES) > 0, *quantized(*FEATURES), *quantized(*FEATURES), number(0.07), ZERO
    ),
}

CASES = {
    (domain, name): make
    for domain, table in (("", STANDARD), ("ai.onnx.ml", ML), ("com.microsoft", MICROSOFT))
    for names, make in table.items()
    for name in names.split()
}

#: By the reason. So are the operators that compute on the host, on text or maps.
NOT_TIMED = {
    "it runs a graph, or only hands values on": "Constant If Loop Scan SequenceMap "
    "ConcatFromSequence SplitToSequence SequenceAt SequenceConstruct SequenceEmpty SequenceErase "
    "SequenceInsert SequenceLength Optional OptionalGetElement OptionalHasElement BeamSearch "
    "GreedySearch WhisperBeamSearch FlexAttention",
    "trees.py times it": "TreeEnsemble TreeEnsembleClassifier TreeEnsembleRegressor",
    "it has no case yet": "CausalConvWithState DecoderMaskedMultiHeadAttention DynamicQuantizeLSTM "
    "GatedAdd GatedRMSNorm LinearAttention LinearAttentionGate MoE QEmbedLayerNormalization QMoE "
    "TRT_FP8DequantizeLinear TRT_FP8QuantizeLinear",
}
