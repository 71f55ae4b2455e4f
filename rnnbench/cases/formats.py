"""Floating-point formats."""

from dataclasses import dataclass

import numpy as np

from rnnbench.cases.series import DTYPES
from rnnbench.errors import require_choice


@dataclass(frozen=True)
class Format:
    name: str
    digits: int  # bits of the significand
    smallest: float  # magnitudes below this may become zero
    largest: float

    @property
    def roundoff(self) -> float:
        return 2.0**-self.digits

    @property
    def gain(self) -> float:
        """float64 can't hold noise of its own size, so there noise is made this much larger."""
        return 1024.0 if self.name == "float64" else 1.0

    @property
    def narrow(self) -> bool:
        return self.digits < 24

    @property
    def accumulator(self) -> "Format":
        """The format in which a good kernel keeps its sums."""
        return FORMATS["float32"] if self.narrow else self

    def round(self, values: np.ndarray) -> np.ndarray:
        """The nearest numbers of this format, as float64."""
        if self.name in ("float64", "float32", "float16"):
            with np.errstate(over="ignore"):
                return values.astype(self.name, copy=False).astype(np.float64, copy=False)
        significand, exponent = np.frexp(values)
        return np.ldexp(np.rint(np.ldexp(significand, self.digits)), exponent - self.digits)


FORMATS = {
    "float64": Format("float64", 53, 2.3e-308, 1.7e308),
    "float32": Format("float32", 24, 1.2e-38, 3.4e38),
    "tf32": Format("tf32", 11, 1.2e-38, 3.4e38),
    "float16": Format("float16", 11, 6e-8, 65504.0),
    "bfloat16": Format("bfloat16", 8, 1.2e-38, 3.3e38),
}


def format_of(dtype: object) -> Format:
    """The format of a dtype's name or of a `torch.dtype`."""
    name = str(dtype).removeprefix("torch.")
    require_choice("dtype", name, DTYPES)
    return FORMATS[name]


def narrowest(*formats: Format) -> Format:
    return min(formats, key=lambda format: format.digits)
