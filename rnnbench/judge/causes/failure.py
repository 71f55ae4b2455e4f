"""What an experiment is given."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

from rnnbench.judge.answers.cells import SolvedCase
from rnnbench.judge.answers.oracle_fit import OracleFit
from rnnbench.judge.comparing.judged import Judged
from rnnbench.judge.discrepancy import Details
from rnnbench.judge.evidence import Broken
from rnnbench.judge.laws.parts import Parts
from rnnbench.judge.subjects.draws import Size
from rnnbench.judge.subjects.inputs import Inputs
from rnnbench.judge.subjects.protocol import How
from rnnbench.verdicts import Cause

OF_VALUES: tuple[Cause, ...] = ("forward-mismatch",)
OF_GRADIENTS: tuple[Cause, ...] = ("backward-mismatch", "missing-gradient", "scaled-gradient")


@dataclass(frozen=True)
class Explanation:
    reason: str
    details: Details | None = None


@dataclass(frozen=True, eq=False)
class Failure:
    broken: Broken
    judged: Judged
    inputs: Inputs
    how: How
    usual: How  # on the check's usual path
    passes: Callable[[Inputs, How], bool]  # the trial that failed, changed in these two
    size: Size
    parts: Parts | None  # where time and batch can be told
    laws: Sequence[str]  # those that the code is held to

    def on_path(self, **changes: object) -> How:
        return replace(self.how, path=replace(self.how.path, **changes))  # type: ignore[arg-type]

    @cached_property
    def oracle(self) -> OracleFit | None:
        """The fit in detail, where it is the oracle's. That can be solved under a hypothesis."""
        if not (fit := self.broken.fit) or not self.inputs.case or self.how.derived:
            return None
        exact = self.judged.answer.solve(self.inputs, self.how)
        return exact.in_detail(fit.got, fit.precision) if isinstance(exact, SolvedCase) else None

    @property
    def roomy(self) -> Size:
        """A size like the failing one, with the few steps and rows that a law needs."""
        size, allowed = self.size, self.parts and self.parts.draws.seq_lens
        longer = min((n for n in allowed or () if n > size.seq_len), default=size.seq_len)
        return size._replace(
            seq_len=longer if allowed else size.seq_len + 4, batch=max(3, size.batch)
        )
