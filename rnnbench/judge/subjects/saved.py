"""What another program computed and saved, as a subject that can repeat only that one call."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

from rnnbench.cases.arrays import Arrays
from rnnbench.cases.gradient import is_gradient
from rnnbench.judge.discrepancy import Results
from rnnbench.judge.subjects.inputs import Inputs
from rnnbench.judge.subjects.protocol import How, Seen, Session

ONE_CALL = "a saved answer holds one call"


@dataclass(frozen=True)
class Saved:
    inputs: Inputs
    results: Results

    @contextmanager
    def opened(self, inputs: Inputs, how: How) -> Iterator[Session]:
        if inputs is not self.inputs or how.wide or how.watched:
            raise NotImplementedError(ONE_CALL)
        yield self

    def forward(self, inputs: Inputs) -> "Saved":
        return self

    def rehearse(self, inputs: Inputs) -> None:
        raise NotImplementedError(ONE_CALL)

    def outputs(self) -> Results:
        return {name: value for name, value in self.results.items() if not is_gradient(name)}

    def backward(self, cotangents: Arrays, keep: bool = False) -> Results:
        return {name: value for name, value in self.results.items() if is_gradient(name)}

    def seen(self) -> Seen:
        return Seen(kernel="")
