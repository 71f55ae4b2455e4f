"""One recurrent computation: its shape and options."""

import math
import numbers
import operator
from collections.abc import Iterator, Sequence
from dataclasses import KW_ONLY, asdict, dataclass, fields
from typing import Any

from rnnbench.cases.gradient import Gradient
from rnnbench.errors import UsageError, require_choice
from rnnbench.recurrences import cells
from rnnbench.recurrences.cells.cell import Cell

CELLS = tuple(cells.CELLS)
INITS = ("uniform", "identity")
SIZES = ("seq_len", "batch", "input_size", "hidden_size")
LAYER_OPTIONS = ("num_layers", "bias", "bidirectional", "proj_size", "batch_first", "dropout")

Shapes = dict[str, tuple[int, ...]]
MOST_LAYERS = 10_000


@dataclass(frozen=True)
class Case:
    """A recurrent layer, its input and its cotangents. Equal cases have equal numbers everywhere.

    `num_layers` to `dropout` are torch's options. `lengths` gives each row's length, and the
    implementation then gets a `PackedSequence`. `contiguous=False` makes the input, state and
    cotangents strided. `no_grad` names the tensors that need no gradient, such as `("x", "h0")`.
    `input_scale` multiplies the input, the state and the cotangents. With `zero_steps`, every third
    input is all zeros. With `initial_state=False`, the implementation is given no state.
    """

    cell: str
    _: KW_ONLY
    seq_len: int
    batch: int
    input_size: int
    hidden_size: int
    num_layers: int = 1
    bias: bool = True
    bidirectional: bool = False
    proj_size: int = 0
    batch_first: bool = False
    dropout: float = 0.0
    lengths: Sequence[int] | None = None
    init: str = "uniform"
    weight_scale: float = 1.0
    contiguous: bool = True
    no_grad: Sequence[str] = ()
    seed: int = 0
    input_scale: float = 1.0
    zero_steps: bool = False
    initial_state: bool = True

    def __post_init__(self) -> None:
        require_choice("cell", self.cell, CELLS)
        require_choice("init", self.init, INITS)
        for name, value in self._normalised():
            object.__setattr__(self, name, value)
        self._check_combination()

    def _normalised(self) -> Iterator[tuple[str, Any]]:
        for name in (*SIZES, "num_layers"):
            yield name, whole(name, getattr(self, name), 1)
        for name in ("proj_size", "seed"):
            yield name, whole(name, getattr(self, name), 0)
        for name in (
            "bias",
            "bidirectional",
            "batch_first",
            "contiguous",
            "zero_steps",
            "initial_state",
        ):
            if getattr(self, name) not in (True, False):
                raise TypeError(f"{name} must be True or False, got {getattr(self, name)!r}")
            yield name, bool(getattr(self, name))
        for name in ("dropout", "weight_scale", "input_scale"):
            if not isinstance(getattr(self, name), numbers.Real):
                raise TypeError(f"{name} must be a number, got {getattr(self, name)!r}")
            yield name, float(getattr(self, name))
        if self.lengths is not None:
            yield "lengths", tuple(whole("each of lengths", n, 1) for n in self.lengths)
        yield "no_grad", (self.no_grad,) if isinstance(self.no_grad, str) else tuple(self.no_grad)

    def _check_combination(self) -> None:
        if not 0 <= self.dropout <= 1:
            raise UsageError(f"dropout must be between 0 and 1, got {self.dropout}")
        for name in ("weight_scale", "input_scale"):
            if not math.isfinite(getattr(self, name)):
                raise UsageError(f"{name} must be finite, got {getattr(self, name)}")
        if self.num_layers > MOST_LAYERS:
            raise UsageError(f"num_layers may be {MOST_LAYERS:,} at most, got {self.num_layers:,}")
        if self.seed >= 2**32:
            raise UsageError(f"seed must be below 2**32, got {self.seed}")
        if self.proj_size and not self.equations.may_project:
            raise UsageError(f"only an lstm has a proj_size, and this cell is {self.cell}")
        if self.proj_size >= self.hidden_size:
            raise UsageError(
                f"proj_size must be below hidden_size {self.hidden_size}, got {self.proj_size}"
            )
        if self.lengths is not None and (
            len(self.lengths) != self.batch or max(self.lengths) > self.seq_len
        ):
            raise UsageError(
                f"lengths must be {self.batch} numbers (one per row) from 1 to seq_len "
                f"{self.seq_len}, got {list(self.lengths)}"
            )
        if self.no_grad:
            leaves = ["x", *self.state_names, *self.weight_shapes()]
            for name in self.no_grad:
                require_choice("tensor in no_grad", name, leaves)
            if set(self.no_grad) == set(leaves):
                raise UsageError("no_grad names every tensor; leave at least one gradient to check")

    @property
    def equations(self) -> Cell:
        return cells.CELLS[self.cell]

    @property
    def directions(self) -> int:
        return 2 if self.bidirectional else 1

    @property
    def output_size(self) -> int:
        return self.proj_size or self.hidden_size

    @property
    def state_names(self) -> tuple[str, ...]:
        return tuple(f"{state}0" for state in self.equations.states)

    @property
    def constants(self) -> tuple[str, ...]:
        """The tensors that get no gradient."""
        return (*self.no_grad, *(() if self.initial_state else self.state_names))

    @property
    def output_names(self) -> tuple[str, ...]:
        return ("output", *(f"{state}_n" for state in self.equations.states))

    @property
    def has_random_dropout(self) -> bool:
        return 0 < self.dropout < 1 and self.num_layers > 1

    def suffixes(self) -> list[str]:
        """The ending of each direction's weight names, in the order of the state's first axis."""
        endings = ("", "_reverse")[: self.directions]
        return [f"_l{layer}{end}" for layer in range(self.num_layers) for end in endings]

    def weight_shapes(self) -> Shapes:
        rows = len(self.equations.gates) * self.hidden_size
        shapes: Shapes = {}
        for index, suffix in enumerate(self.suffixes()):
            first = index < self.directions
            columns = self.input_size if first else self.directions * self.output_size
            shapes["weight_ih" + suffix] = (rows, columns)
            shapes["weight_hh" + suffix] = (rows, self.output_size)
            if self.bias:
                shapes["bias_ih" + suffix] = shapes["bias_hh" + suffix] = (rows,)
            if self.proj_size:
                shapes["weight_hr" + suffix] = (self.proj_size, self.hidden_size)
        return shapes

    def input_shapes(self) -> Shapes:
        return dict(zip(("x", *self.state_names), self._shapes(self.input_size)))

    def output_shapes(self) -> Shapes:
        return dict(zip(self.output_names, self._shapes(self.directions * self.output_size)))

    def result_shapes(self) -> Shapes:
        """Every tensor that is judged: the outputs, and the gradients that are needed."""
        leaves = self.input_shapes() | self.weight_shapes()
        gradients = {Gradient(name): s for name, s in leaves.items() if name not in self.constants}
        return self.output_shapes() | gradients

    def _shapes(self, width: int) -> list[tuple[int, ...]]:
        steps = (self.batch, self.seq_len) if self.batch_first else (self.seq_len, self.batch)
        stack = (self.num_layers * self.directions, self.batch)
        return [(*steps, width), (*stack, self.output_size), (*stack, self.hidden_size)]

    def given(self) -> dict[str, Any]:
        """The sizes, and the options that differ from their defaults."""
        values = ((field, getattr(self, field.name)) for field in fields(self)[1:])
        return {field.name: value for field, value in values if value != field.default}

    def layer_options(self) -> dict[str, Any]:
        """The constructor arguments that differ from torch's defaults."""
        return {name: value for name, value in self.given().items() if name in LAYER_OPTIONS}

    def to_dict(self) -> dict[str, Any]:
        return {k: list(v) if isinstance(v, tuple) else v for k, v in asdict(self).items()}

    def __str__(self) -> str:
        options = [f"{name}={value}" for name, value in self.given().items() if name not in SIZES]
        sizes = f"T {self.seq_len}, B {self.batch}, input {self.input_size}"
        return ", ".join([self.cell, sizes, f"hidden {self.hidden_size}", *options])


def whole(name: str, value: Any, least: int) -> int:
    if isinstance(value, bool) or not hasattr(value, "__index__"):
        raise TypeError(f"{name} must be a whole number, got {value!r}")
    if value < least:
        raise UsageError(f"{name} must be at least {least}, got {value}")
    return operator.index(value)
