"""Code under test, together with its exact answer."""

from dataclasses import dataclass

from rnnbench.cases.formats import Format, narrowest
from rnnbench.judge.answers.answer import Answer
from rnnbench.judge.answers.reference import Reference
from rnnbench.judge.subjects.caller import FLOAT32, Caller, Way
from rnnbench.judge.subjects.inputs import Inputs


@dataclass(frozen=True)
class Judged:
    caller: Caller
    run: Way  # the caller's own, or what a law makes of that
    answer: Answer  # where there is no other, `itself`
    itself: Reference  # the same code in float64

    @classmethod
    def of(cls, caller: Caller, answer: Answer | None = None) -> "Judged":
        itself = Reference(caller, caller.recall, alone=answer is None)
        return cls(caller, caller.recall, answer or itself, itself)

    @classmethod
    def between(cls, caller: Caller, changed: Way, plain: Way) -> "Judged":
        """Two ways to call one code, which must agree."""
        return cls(caller, changed, Reference(caller, plain), Reference(caller, changed))

    @property
    def is_alone(self) -> bool:
        return self.answer is self.itself

    @property
    def reference(self) -> Reference | None:
        """The answer, where it is other code."""
        return self.answer if isinstance(self.answer, Reference) and self.answer.separate else None

    def anew(self) -> "Judged":
        """Without the floors that were found so far: other inputs round otherwise."""
        answer = self.answer.anew() if isinstance(self.answer, Reference) else self.answer
        return Judged.of(self.caller, None if self.is_alone else answer)

    def precision(self, inputs: Inputs) -> Format:
        """That to which its run in its own dtype is held."""
        return narrowest(inputs.precision, self.answer.casts)

    def precision_in_float64(self, inputs: Inputs) -> Format:
        """A constant may have been rounded, so no finer than float32 unless all is float64."""
        wide = self.caller.wide
        asked = narrowest(self.precision(inputs), wide.casts)
        fine = FLOAT32 if asked.narrow else asked
        theirs = self.answer.constants
        return narrowest(fine, wide.constants, theirs) if theirs else fine
