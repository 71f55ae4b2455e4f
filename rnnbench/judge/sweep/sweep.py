"""A check that is ready to run, and one trial of it."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import cached_property, lru_cache
from typing import Literal

from rnnbench.checks import Scope
from rnnbench.frameworks.foreign import seconds_computed
from rnnbench.judge.comparing.judged import Judged
from rnnbench.judge.evidence import Demand, Evidence, NotTried, Outcome
from rnnbench.judge.laws.parts import Parts
from rnnbench.judge.subjects.caller import Caller
from rnnbench.judge.subjects.draws import Size
from rnnbench.judge.subjects.inputs import Inputs
from rnnbench.judge.subjects.protocol import How

GIVEN = Size(0, 0)  # the size of inputs that the caller made
Test = Callable[["Sweep", "Trial", Inputs], list[Outcome]]


@dataclass(frozen=True)
class Trial:
    kind: str  # its name in `checked`, and for `skip`
    label: str  # which of that kind it is
    test: Test
    size: Size
    how: How
    demand: Demand = "optional"
    numbers: Callable[[Inputs], Inputs] | None = None  # changes what is drawn
    repeat: bool = False  # others of its kind are tried, so slow code may be spared it
    singly: Sequence["Trial"] = ()  # its features one by one, in case the code refuses them all
    measures: bool = False  # its figures may stand for the whole check


@dataclass(frozen=True)
class Record:
    trial: Trial | None
    evidence: Evidence

    @property
    def outcome(self) -> Outcome:
        return self.evidence.outcome


@dataclass
class Clock:
    """The time that the check computes, which other work on the machine doesn't lengthen."""

    started: float = field(default_factory=seconds_computed)
    by_length: dict[int, float] = field(default_factory=dict)  # of the plain trial

    @property
    def spent(self) -> float:
        return seconds_computed() - self.started

    def predicted(self, length: int) -> float:
        """From the two last lengths that are well apart. It may grow as their square."""
        longest = max(self.by_length)
        shorter = max((n for n in self.by_length if 2 * n <= longest), default=longest)
        growth = self.by_length[longest] / max(self.by_length[shorter], 1e-9) / (longest / shorter)
        further = length / longest
        return self.by_length[longest] * further * (further if growth > 1.5 else 1)


@dataclass(frozen=True)
class OwnMode:
    """Code that is noisy in the mode that it came in, and is otherwise judged without the noise."""

    how: How
    numbers: Callable[[Inputs], Inputs] | None = None
    with_answer: bool = False  # the exact answer draws the same noise in float64


@dataclass(frozen=True)
class Sweep:
    judged: Judged
    how: How  # the usual way to run it
    scope: Scope
    usual: Size
    # given: these inputs alone. timed: this size, and smaller ones for what is costly.
    sizes: Literal["given", "timed", "any"]
    parts: Parts | None = None
    benchmark: bool = False  # so a long sequence's paths and causes are sought at a shorter one
    given: Inputs | None = None  # where there are no `parts` to draw from
    differences: bool = False  # some gradients have no exact answer
    own_mode: OwnMode | None = None
    noise_differs: bool = False  # between dtypes, so its own can't be held against float64
    as_given: frozenset[str] = frozenset()  # the inputs that came without a need for gradients
    gaps: Sequence[NotTried] = ()  # known from the start
    spared: str = ""  # why it gets the one comparison alone, if it does
    thorough: bool = True  # float64 is tried even where the code's own dtype leaves no doubt
    torchs_own: bool = False
    ragged: bool = False  # padding is the usual case, and no option
    stepped: Callable[[], Caller] | None = None  # its step function, looped over the sequence
    clock: Clock = field(default_factory=Clock)

    def __post_init__(self) -> None:
        """Every comparison and every law asks the caller for its budget."""
        self.judged.caller.budget = self.scope.budget
        if reference := self.judged.reference:
            reference.caller.budget = self.scope.budget

    @cached_property
    def inputs(self) -> Callable[[Size], Inputs]:
        def draw(size: Size) -> Inputs:
            if self.parts is None:
                assert self.given
                return self.given
            return self.parts.real_steps(self.parts.draws.draw(size))

        return lru_cache(4)(draw)

    @cached_property
    def judged_in(self) -> Callable[[str], Judged]:
        """For a regime, with floors of its own."""
        return lru_cache(None)(lambda regime: self.judged.anew() if regime else self.judged)

    @property
    def budget(self) -> float:
        """The seconds after which repeats are left out. torch's own layer at one size gets none."""
        return 20.0 if self.sizes == "any" else 0.0 if self.torchs_own else 3.0
