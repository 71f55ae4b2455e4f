"""A user's description of any recurrence. This module loads without torch."""

import functools
import inspect
from collections.abc import Callable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field, replace
from typing import Any, Literal, get_args

from rnnbench.errors import UsageError, require_choice

Padding = Literal["right", "left", "packed"]
Regime = Callable[[Any], Any]  # from what `inputs` returns to other inputs of the same shapes
Form = Callable[..., Any]  # a way to compute a recurrence, with its reference's signature
LONGEST = 2**20


@dataclass(frozen=True)
class Recurrence:
    """How to call an implementation, and what must hold of it.

    `inputs(seq_len, batch)` returns keyword arguments, positional ones or one tensor. It may take a
    keyword `width`, with a default, and with `padding` it takes `lengths`. `reference` takes what
    it returns. `state` is the keyword that takes the carried state, which has to take None too
    with `state_may_be_none`. Each of `regimes` changes the inputs into harder ones, which are tried
    once the ordinary ones have passed. `step` takes one step's inputs and a state, and has to agree
    with the whole sequence. docs/recurrences.md has the rest.
    """

    inputs: Callable[..., Any]
    _: KW_ONLY
    reference: Callable[..., Any] | None = None
    state: str | None = None
    causal: bool = True
    padding: Padding | None = None
    gradients: bool = True
    seq_lens: Sequence[int] | None = None
    regimes: Mapping[str, Regime] = field(default_factory=dict, hash=False)
    state_may_be_none: bool = False
    step: Callable[..., Any] | None = None
    may_omit_final_state: bool = False

    @property
    def width(self) -> int | None:
        """The default of the keyword `width`, where `inputs` has one."""
        parameter = inspect.signature(self.inputs).parameters.get("width")
        return parameter.default if parameter and isinstance(parameter.default, int) else None

    def in_regime(self, name: str) -> "Recurrence":
        """The same, with all of its inputs drawn in one of its regimes."""
        require_choice("regime", name, tuple(self.regimes))

        @functools.wraps(self.inputs)
        def inputs(*sizes: Any, **named: Any) -> Any:
            return self.regimes[name](self.inputs(*sizes, **named))

        return replace(self, inputs=inputs, regimes={})

    def __post_init__(self) -> None:
        if not callable(self.inputs):
            raise TypeError(
                f"inputs must be a function of (seq_len, batch), got {type(self.inputs).__name__}"
            )
        for name, code in (("reference", self.reference), ("step", self.step)):
            if code is not None and (isinstance(code, type) or not callable(code)):
                raise TypeError(f"{name} must be a function or a module, got {code!r}")
        if self.step is not None and not self.causal:
            raise UsageError("a step function can't see later steps, so it needs causal=True")
        if self.state is not None and not isinstance(self.state, str):
            raise TypeError(f"state must be the name of a keyword, got {type(self.state).__name__}")
        if not isinstance(self.regimes, Mapping) or not all(
            isinstance(name, str) and callable(change) for name, change in self.regimes.items()
        ):
            raise TypeError(
                f"regimes must map names to functions of the inputs, got {self.regimes!r}"
            )
        if self.padding is not None:
            require_choice("padding", self.padding, get_args(Padding))
        if self.seq_lens is not None:
            lengths = tuple(self.seq_lens)
            if not lengths or not all(
                hasattr(n, "__index__") and 0 < n <= LONGEST for n in lengths
            ):
                raise UsageError(
                    f"seq_lens must be whole numbers from 1 to {LONGEST:,}, got {list(lengths)[:9]}"
                )
            object.__setattr__(self, "seq_lens", tuple(sorted(set(map(int, lengths)))))
