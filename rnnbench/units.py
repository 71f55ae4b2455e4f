"""Numbers and stored text as people read them."""

import math
import re

_SCALES = {
    "seconds": [(1.0, "s"), (1e-3, "ms"), (1e-6, "µs"), (1e-9, "ns")],
    "bytes": [(1e9, "GB"), (1e6, "MB"), (1e3, "kB"), (1.0, "B")],
}
_METRICS = {
    "train_time": "training step",
    "inference_time": "inference",
    "compile_time": "compile time",
    "first_call_time": "first call",
    "grad_error": "gradient error",
    "output_error": "output error",
}


def scale_for(value: float, unit: str) -> tuple[float, str]:
    """The divisor and the symbol with which `value` has one to three digits before the point."""
    scales = _SCALES.get(unit, [(1.0, "")])
    return next((scale for scale in scales if abs(value) >= 0.9995 * scale[0]), scales[-1])


def readable(value: float, unit: str = "") -> str:
    if math.isnan(value):
        return "–"
    return in_scale(value, *scale_for(value, unit))


def in_scale(value: float, divisor: float, symbol: str) -> str:
    """With three digits or more. A number that has a symbol is written out, with no exponent."""
    number = value / divisor
    if not symbol or not 1e-9 < abs(number) < 1e12:
        return f"{number:.3g} {symbol}".strip()
    decimals = max(0, 2 - math.floor(math.log10(abs(number))))
    digits = f"{number:,.{decimals}f}"
    return f"{digits.rstrip('0').rstrip('.') if decimals else digits} {symbol}"


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 or noun.endswith('series') else 's'}"


def printable(text: object) -> str:
    """Stored text can't move a terminal's cursor."""
    return "".join(c if c.isprintable() else " " for c in str(text))


def inert_markdown(text: object) -> str:
    text = printable(text).replace("&", "&amp;").replace("<", "&lt;").replace(">", "&gt;")
    return re.sub(r"[\\`*\[\]|~!#@$]|(?<![^\W_])_|_(?![^\W_])|:(?=//)", lambda m: "\\" + m[0], text)


def metric_words(metric: str) -> str:
    return _METRICS.get(metric, metric)
