"""The cases of ONNX's test suite that Subito does not pass, as regular expressions with reasons."""

# A case that matches and passes is a test failure, and so is a pattern that matches no case.
EXCEPTIONS = {
    "node/(adagrad|adam|momentum|nesterov).*|simple/gradient_of_.*": "a training operator",
    "node/image_decoder_.*": "ImageDecoder is not implemented",
    "node/attention_4d_causal_fp16_expanded": (
        "expects rounding to float16 after every node; Subito is closer to the exact result"
    ),
    "node/dft_inverse(_opset19)?": "expects a rounding error of 1.9e-7 where the result is 0",
    "node/maxunpool_export_with_output_shape": (
        "reads the indices against the inferred shape; Subito, as ONNX Runtime, uses output_shape"
    ),
    "node/resize_downsample_scales_(cubic|linear)_align_corners": (
        "aligns to a fractional length; Subito, as ONNX Runtime and the text, uses the output's"
    ),
}

# The same, for one back end only.
EXCEPTIONS_BY_BACKEND = {
    "cuda": {
        "node/attention_4d(_causal)?_fp16": (
            "two float16 ulps off in one or two of 192 elements: the kernel rounds softmax weights "
            "to float16 for the tensor cores, and the expected values are rounded at each step"
        ),
    },
}

# These expect the numbers of NumPy's generator, so only their shapes and dtypes are compared.
RANDOM_VALUED = "node/bernoulli.*|node/training_dropout(_default)?(_mask)?"
