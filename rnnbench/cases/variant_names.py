"""What has to be known about variants where torch is not loaded."""

from rnnbench.recurrences.built_in import FORMS

BASELINES = FUSED, REFERENCE = "fused", "reference"  # beside a cell's target, and a recurrence's
PORTS = ("flax", "keras-jax", "keras-torch", "onnxruntime")  # the cells in other frameworks
PORTED_FORMS = {"linear_scan": ("lax-scan", "associative-scan")}  # and the recurrences
OF_FRAMEWORKS = (*PORTS, *(name for names in PORTED_FORMS.values() for name in names))
OTHER_KERNELS = XLA, ONNX_RUNTIME = "XLA", "ONNX Runtime"  # as the kernel of a result
# These have a compile_time.
COMPILING = (
    *("scripted", "compiled", "exported", "scan"),
    *(name for name in OF_FRAMEWORKS if name != "keras-torch"),
)
_GATED = ("gru", "lstm")
_ONLY_FOR = {
    "chunked-gates": _GATED,
    "inplace": _GATED,
    "unsafe-inplace": _GATED,
    "clamp": ("rnn_relu",),
    "maximum": ("rnn_relu",),
}


def forms_of(cell: str) -> tuple[str, ...]:
    """Empty unless it is a built-in recurrence."""
    return (*FORMS.get(cell, ()), *PORTED_FORMS.get(cell, ()))


def applies(variant: str, cell: str) -> bool:
    return cell in _ONLY_FOR.get(variant, (cell,))
