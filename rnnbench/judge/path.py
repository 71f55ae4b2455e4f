"""The path of every check: run → exact answer → floor → verdict → guards → cause.

What differs between checks is only where the exact answer comes from.
"""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from contextlib import AbstractContextManager
from dataclasses import replace
from functools import partial
from typing import Generic, TypeVar

from rnnbench.judge.discrepancy import Run
from rnnbench.judge.laws.guards import guarded
from rnnbench.judge.report import Report, worst_of
from rnnbench.judge.running.modes import Unclamped
from rnnbench.judge.running.program import How
from rnnbench.judge.running.session import Session

Given = TypeVar("Given")  # the numbers on which it is judged


class Judged(ABC, Generic[Given]):
    """An implementation, with a source of exact answers."""

    @abstractmethod
    def session(self, given: Given, how: How) -> AbstractContextManager[Session]: ...

    @abstractmethod
    def verdicts(self, given: Given, how: How) -> Iterator[Report]:
        """One against each exact answer. The first one's floors are those of rounding."""

    @abstractmethod
    def under(self, unclamped: Unclamped) -> "Judged[Given]":
        """With the implementation alone run under these modes."""

    @property
    def steady(self) -> bool:
        """False where training and evaluation are known to differ by design."""
        return True

    def run(self, given: Given, how: How) -> Run:
        with self.session(given, how) as session:
            return session.run(how.backward)

    def answer(self, given: Given, how: How) -> Report:
        """The verdict, with a cause that only the results themselves show."""
        return worst_of(self.verdicts(given, how))

    def with_guards(self, given: Given, how: How) -> Report:
        """As `answer`, unless equal calls or torch's modes disagree."""
        verdicts = list(self.verdicts(given, how))
        report, floors = worst_of(verdicts), verdicts[0]
        like = replace(report, tensors=floors.tensors, limit=floors.limit)
        found = guarded(like, partial(self.session, given, how), self.run(given, how), self.steady)
        return replace(found, tensors=report.tensors, limit=report.limit)
