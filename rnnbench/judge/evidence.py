"""What a trial can show. Nothing here is a verdict: verdict.py makes that."""

from dataclasses import dataclass, field
from typing import ClassVar, Literal

from rnnbench.cases.formats import Format
from rnnbench.judge.discrepancy import Details, Figures, Fit
from rnnbench.verdicts import Cause


@dataclass(frozen=True)
class Excuse:
    """A legitimate reason for a difference, which an experiment has shown to be at work."""

    cause: ClassVar[Cause | None] = None
    reason: str
    size: float  # how much of the error it explains, to rank several


@dataclass(frozen=True)
class SlopeAtZero(Excuse):
    """The difference goes once both sides give ReLU this slope at exactly 0."""

    cause = "relu-at-zero"
    slope: float


@dataclass(frozen=True)
class Narrowed(Excuse):
    """Autocast or TF32 was seen to be on, and the difference goes once it is switched off.

    No flag switches off the TF32 of a compiled Triton kernel, so there its size has to tell.
    """

    cause = "reduced-precision"
    format: Format
    fits_format: bool  # the error is within that format's rounding


@dataclass(frozen=True)
class Cudnn(Excuse):
    """cuDNN computed it, and the difference goes once cuDNN is switched off."""

    cause = "reduced-precision"
    drift: float


@dataclass(frozen=True)
class Lossy(Excuse):
    """The code's own rounding explains its error, though the exact answer's does not."""

    cause = "lossy-form"
    precision: Format


@dataclass(frozen=True)
class Coarse(Excuse):
    """It is known to compute in this format, and the reference was run as that would run it."""

    cause = "reduced-precision"
    format: str
    times_expected: float  # its error over the reference's in that format


@dataclass(frozen=True)
class WithinBudget(Excuse):
    """The caller gave a budget."""

    cause = "within-budget"
    fits: bool


@dataclass(frozen=True)
class NearKink(Excuse):
    """It is right in float64, and on nearby numbers: rounding put a value across a kink."""

    times_limit: float  # how far beyond the limit it was


@dataclass(frozen=True)
class Held:
    checked: tuple[str, ...]
    figures: Figures | None = None
    seen: tuple[str, ...] = ()  # the gradients in which a fault would have shown


@dataclass(frozen=True)
class Broken:
    cause: Cause  # at first only the symptom; causes/ looks for a better one
    reason: str
    figures: Figures | None = None
    tensor: str | None = None  # the first that is off
    row: int | None = None
    details: Details = field(default_factory=Details)
    excuses: tuple[Excuse, ...] = ()  # which together explain all of it, the largest first
    checked: tuple[str, ...] = ()
    fit: Fit | None = None
    basis: Literal["answer", "differences", "itself"] = "itself"  # what it differs from
    in_float64: bool = False  # `fit` is of a run in float64
    same_function: bool | None = None  # as float64 shows, where the code runs in it


@dataclass(frozen=True)
class Raised:
    reason: str
    absent: bool = False  # it says that a device, a dtype or an API is missing
    silent: bool = False  # no refusal: it returned the wrong shape, or went outside its memory


@dataclass(frozen=True)
class Unclear:
    """It ran, and a fault could have passed unseen."""

    reason: str
    cause: Cause | None = None
    figures: Figures | None = None


@dataclass(frozen=True)
class NotTried:
    name: str
    reason: str
    promised: bool = False  # the caller declared it, so some trial has to check it


Outcome = Held | Broken | Raised | Unclear | NotTried

# required: the caller asked for just this. usual: one of many sizes. regime: harder numbers.
# optional: something that code may refuse, such as a stride or a width.
Demand = Literal["required", "usual", "regime", "optional"]


@dataclass(frozen=True)
class Evidence:
    """An outcome, and the circumstances that the verdict needs."""

    outcome: Outcome
    demand: Demand = "required"
    long_in_16_bits: bool = False


class UnclearError(Exception):
    """No comparison is possible, which says nothing of the code under test."""

    def __init__(self, reason: str, cause: Cause | None = None) -> None:
        super().__init__(reason)
        self.cause = cause
