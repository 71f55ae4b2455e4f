"""What the oracle and a reference have in common."""

from typing import Protocol

from rnnbench.cases.formats import Format
from rnnbench.judge.discrepancy import Fit, Results
from rnnbench.judge.subjects.caller import Run
from rnnbench.judge.subjects.inputs import Inputs
from rnnbench.judge.subjects.protocol import How

DRAWS_BEFORE_ACCUSING = 3


class Exact(Protocol):
    """The exact results of one call, and their rounding floors."""

    def aligned(self, run: Run) -> Results:
        """A run's results, with None for each gradient that it should have and lacks."""

    def fit(
        self,
        got: Results,
        precision: Format,
        draws: int = DRAWS_BEFORE_ACCUSING,
        same: bool = False,
    ) -> Fit:
        """Costly floors get up to so many `draws` of noise, while an error is beyond them.

        With `same`, it is known to be the same function, so no fault can hide under a floor.
        """

    def with_slope(self, slope: float) -> tuple[Results, int]:
        """The results if ReLU has this slope at exactly 0, and how many of its inputs are 0."""


class Answer(Protocol):
    @property
    def casts(self) -> Format:
        """The narrowest format in which the right code computes by design."""

    @property
    def constants(self) -> Format | None:
        """The narrowest in which its constants were rounded. None if they are the code's own."""

    def solve(self, inputs: Inputs, how: How, careful: bool = False) -> Exact: ...
