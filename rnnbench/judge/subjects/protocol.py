"""All that the judge asks of the code under test, in whatever framework it is written.

A subject raises NotImplementedError for a way of running that its framework lacks.
"""

from collections.abc import Callable, Mapping
from contextlib import AbstractContextManager
from dataclasses import dataclass, field
from typing import Literal, Protocol

from rnnbench.cases.arrays import Arrays
from rnnbench.cases.formats import FORMATS, Format
from rnnbench.judge.discrepancy import Results
from rnnbench.judge.subjects.inputs import Inputs

INTERPRETED, COMPILED = "triton-interpreter", "triton"
COMPILER = "inductor"
INT8 = "int8"  # a coarse format, beside bfloat16 and float16

# sliced: a part of a larger block. stepped: every other element. transposed: the axes lie in
# reverse order. swapped: the first two do. expanded: a stride of 0 wherever the numbers repeat.
Layout = Literal["given", "sliced", "stepped", "transposed", "swapped", "expanded"]
Switch = Literal["autocast", "tf32", "cudnn", "compiler"]
# Gives outputs the form in which the code returned them. Those that are not among the results are
# None, or with True as the call returned them.
Nest = Callable[[Results, bool], object]


def cotangent_name(output: str) -> str:
    return f"the cotangent of {output}"


@dataclass(frozen=True)
class Path:
    """What must not change the results. An exact answer is computed with none of it."""

    layouts: tuple[tuple[str, Layout], ...] = ()  # of arguments and cotangents; else contiguous
    frozen: frozenset[str] = frozenset()  # these need no gradient, for once
    poisoned: bool = False  # fresh memory holds NaN
    zeros_left_out: bool = False  # an output whose cotangent is all zeros gets none
    scale: float = 1.0  # the cotangents are multiplied by it, and the gradients divided
    no_grad: bool = False
    other_mode: bool = False  # evaluation for training, or the reverse
    vmap: int | None = None  # the axis along which it is one call among others
    calls: int = 1  # equal ones, in one session
    # For experiments:
    off: frozenset[Switch] = frozenset()
    slope: float | None = None  # of ReLU at exactly 0
    unclamped: float | None = None  # clamps with this bound are left out


@dataclass(frozen=True)
class How:
    """One way to run the code."""

    backward: bool = True
    inference: bool = False  # it has no gradients, so no graph is built
    frozen: frozenset[str] = frozenset()  # these never need a gradient
    evaluating: bool = False  # whatever mode a module is in
    flipped: bool = False  # in the other of training and evaluation, and its exact answer too
    resting: frozenset[str] = frozenset()  # the parts of a module that are evaluating
    quiet: bool = False  # without dropout, in any mode
    seed: int = 0
    same_noise: bool = False  # draw equal noise in every dtype
    dense_noise: bool = False  # and in every layout
    # gradients: those of a loss that is not linear stand in for the outputs.
    # tangents: the outputs' changes, by forward mode, along `drawn_cotangents` of the inputs.
    derived: Literal["gradients", "tangents"] | None = None
    path: Path = Path()
    exact_slope: float | None = None  # the `slope` of the exact answer
    wide: Format | None = None  # in place of each tensor's own
    # In which passes a cast to a narrower format is kept from narrowing. It costs time.
    widened: Literal["forward", "both"] | None = None
    rounding: tuple[Format, int] | None = None  # each operation gets this noise, from this seed
    coarse: tuple[str, float] | None = None  # it rounds as in this format, on a grid so stretched
    nested: bool = False  # find out `Seen.nest` and `Seen.whole`
    watched: bool = False  # find out all of `Seen`


@dataclass
class Seen:
    """What a pass was seen to do."""

    kernel: str = "native"  # the library that computed it
    tf32_allowed: bool = False
    cudnn_allowed: bool = False
    kernel_formats: set[str] = field(default_factory=set)  # in which Triton's kernels compute
    untuned: bool = False  # a kernel ran in one configuration of several
    overreading: set[str] = field(default_factory=set)  # kernels that read outside their tensors
    mutated: list[str] = field(default_factory=list)
    detached: frozenset[str] = frozenset()  # outputs that came back cut off from the graph
    state_names: tuple[str, ...] = ()  # the outputs that are the final state
    training: bool | None = None  # None where it has no such modes
    drawn: int = 0  # differs with what was drawn from the random sources; 0 for nothing
    updated: frozenset[str] = frozenset()  # the parts whose registered buffers changed
    statistics: bool = False  # one of those holds more than a count
    why_calls_differ: str = ""  # where its framework says so
    unjudged: tuple[str, ...] = ()  # the outputs that hold whole numbers
    closes_over: bool = False  # a tensor that is neither an input nor a weight needs a gradient
    tangents: tuple[str, ...] = ()  # the inputs and weights that got one
    padding_rows: Mapping[str, int] = field(default_factory=dict)  # of embeddings, by weight
    nest: Nest | None = None
    whole: Arrays = field(default_factory=dict)  # the `unjudged` outputs
    relu_zeros: int = 0  # only with a `slope`
    # Only where it is widened:
    casts: Format = FORMATS["float64"]  # the narrowest format that it asks for by itself
    constants: Format = FORMATS["float64"]  # the narrowest among its buffers and the like
    narrows: Literal["forward", "both"] | None = None  # the passes that need widening
    leaves_framework: bool = False  # or reads its numbers' bits
    # Only where it is watched:
    narrowest: Format = FORMATS["float64"]  # in which anything is computed
    float16: bool = False  # something is computed in it, so large gradients overflow
    autocast: Format | None = None
    noisy_layers: bool = False  # dropout or batch statistics were in effect
    clamps: list[float] = field(default_factory=list)  # the bounds that took effect
    largest: int = 0  # the most elements in one tensor


class Pass(Protocol):
    """A forward pass, whose backward pass is still to come."""

    def outputs(self) -> Results:
        """The floating-point ones, as they are by now."""

    def backward(self, cotangents: Arrays, keep: bool = False) -> Results:
        """`grad_NAME` for each that needs one. With `keep`, it can be called again."""

    def seen(self) -> Seen: ...


class Session(Protocol):
    """Whatever the code keeps from one call is still there at the next."""

    def forward(self, inputs: Inputs) -> Pass:
        """With the random sources replayed, and the weights that the session was opened with."""

    def rehearse(self, inputs: Inputs) -> None:
        """A call with other weights. Then they, and all declared state, are as before."""


class Subject(Protocol):
    def opened(self, inputs: Inputs, how: How) -> AbstractContextManager[Session]: ...


class WrongReturnError(Exception):
    """The code returned the wrong structure or shape."""


class WrongShapeError(WrongReturnError):
    """It ran without a word, so this is no refusal."""


class StrayStoreError(IndexError):
    """A kernel wrote outside its tensors, which on a GPU it would do without a word."""


class NoStateError(Exception):
    """The code returned no final state for a later call to start from."""


class NoBackwardInEvaluationError(RuntimeError):
    """cuDNN's RNNs have no backward pass in evaluation mode."""
