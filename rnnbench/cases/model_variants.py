"""The built-in variants of a whole model, where torch is not loaded."""

EAGER = "eager"  # the baseline
_IN_ANY_DTYPE = (EAGER, "native", "compiled")
_ON_A_CPU = ("int8", "onnxruntime")
MODEL_VARIANTS = (*_IN_ANY_DTYPE, "autocast", "bfloat16", "float16", *_ON_A_CPU)


def dtype_for(variant: str, dtype: str) -> str:
    """One that chooses its own precision starts from float32."""
    return "float32" if variant in MODEL_VARIANTS and variant not in _IN_ANY_DTYPE else dtype


def runs_on(variant: str, device: str) -> bool:
    return device == "cpu" or variant not in _ON_A_CPU
