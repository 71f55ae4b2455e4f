"""What has to be known about variants where torch is not loaded."""

COMPILING = ("scripted", "compiled", "exported", "scan")  # these have a compile_time
_GATED = ("gru", "lstm")
_ONLY_FOR = {
    "chunked-gates": _GATED,
    "inplace": _GATED,
    "unsafe-inplace": _GATED,
    "clamp": ("rnn_relu",),
    "maximum": ("rnn_relu",),
}


def applies(variant: str, cell: str) -> bool:
    return cell in _ONLY_FOR.get(variant, (cell,))
