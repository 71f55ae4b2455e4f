"""An implementation of one of torch's cells, against the NumPy oracle."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass, replace

from torch import nn

from rnnbench.cases.arrays import Arrays
from rnnbench.cases.case import Case
from rnnbench.cases.formats import format_of
from rnnbench.cases.gradient import Gradient, tensor_of
from rnnbench.cases.variant_names import COMPILING
from rnnbench.judge.causes.of_programs import explained
from rnnbench.judge.causes.of_switches import by_switches
from rnnbench.judge.discrepancy import Run
from rnnbench.judge.exact.fit import Problem
from rnnbench.judge.laws.dropout import judge_training
from rnnbench.judge.laws.of_cells import broken_law
from rnnbench.judge.path import Judged
from rnnbench.judge.report import Report
from rnnbench.judge.running.binding import takes_case
from rnnbench.judge.running.calling import Subject
from rnnbench.judge.running.devices import describe_environment
from rnnbench.judge.running.modes import Unclamped
from rnnbench.judge.running.program import How
from rnnbench.judge.running.session import Session
from rnnbench.judge.verdict import judge
from rnnbench.variants.registry import VARIANTS
from rnnbench.variants.versions import uncompiled

CALLS = 3  # compilers change the graph after the first calls, and repeats expose kept state


@dataclass(frozen=True)
class AgainstOracle(Judged[Problem]):
    subject: Subject
    unclamped: Unclamped | None = None

    @property
    def steady(self) -> bool:
        return not self.subject.case.dropout

    def under(self, unclamped: Unclamped) -> "AgainstOracle":
        return replace(self, unclamped=unclamped)

    @contextmanager
    def session(self, problem: Problem, how: How) -> Iterator[Session]:
        with ExitStack() as stack:
            session = stack.enter_context(self.subject.session(_arrays(problem, how)))
            for mode in (uncompiled(), *self.unclamped.modes) if self.unclamped else ():
                stack.enter_context(mode)
            yield session

    def verdicts(self, problem: Problem, how: How) -> Iterator[Report]:
        problem = problem.supposing(arrays=_arrays(problem, how)) if how.only else problem
        with self.session(problem, how) as session:
            calls = _calls(session, how)
            environment = describe_environment(self.subject.device)
        live = frozenset(how.only or problem.case.output_names) - _constant(problem.case)
        report = judge(
            problem,
            calls,
            live,
            rerun=lambda arrays: self.run(problem.supposing(arrays=arrays), how).results,
        )
        if report.verdict == "wrong" and (calls[-1].tf32_allowed or calls[-1].kernel == "cuDNN"):
            with self.session(problem, how) as session:
                report = by_switches(report, problem, calls, live, lambda: _calls(session, how))
        details = {**report.details, "kernel": calls[-1].kernel}
        yield replace(report, details=details, environment=environment)


def _calls(session: Session, how: How) -> list[Run]:
    calls = [session.run(how.backward)]
    while len(calls) < CALLS and not calls[-1].mutated:
        calls.append(session.run(how.backward))
    return calls


def _arrays(problem: Problem, how: How) -> Arrays:
    """With zeros for the outputs that get no cotangent."""
    silent = map(Gradient, set(problem.case.output_names) - how.only) if how.only else ()
    return problem.arrays | {name: 0 * problem.arrays[name] for name in silent}


def _constant(case: Case) -> set[str]:
    """The outputs that rightly have no graph: those behind which no tensor needs a gradient."""
    needed = set(map(tensor_of, case.result_shapes())) - set(case.output_names)
    return {"c_n"} if all("weight_hr" in name for name in needed) else set()


def check_cell(subject: Subject, problem: Problem) -> Report:
    subject = subject.accommodated(problem.arrays)
    if narrowing := isinstance(subject.impl, str) and VARIANTS[subject.impl].precision:
        problem = replace(problem, precision=format_of(narrowing(subject.device, subject.dtype)))
    if not subject.case.has_random_dropout:
        return _judged(subject, problem, How())
    plain = problem.supposing(case=replace(subject.case, dropout=0.0))
    if isinstance(subject.impl, nn.Module):
        how = How(backward=subject.device.type != "cuda")  # cuDNN has none in evaluation mode
        report = _judged(replace(subject, training=False), plain, how)
    elif isinstance(subject.impl, str) or takes_case(subject.impl):
        report = _judged(replace(subject, case=plain.case), plain, How())
    else:
        reason = (
            "Its dropout can't be switched off. Give it a `case` parameter and read the rate there."
        )
        return judge_training(subject, plain) or Report("inconclusive", reason=reason)
    if not report:
        return replace(report, reason=f"With dropout off: {report.reason}")
    training = judge_training(subject, plain)
    if training is None or (report.cause == "relu-at-zero" and training.verdict == "inconclusive"):
        return report
    return replace(training, tensors={**report.tensors, **training.tensors})


def _judged(subject: Subject, problem: Problem, how: How) -> Report:
    judged = AgainstOracle(subject)
    if isinstance(subject.impl, str) and subject.impl in COMPILING:
        report = judged.answer(problem, how)  # anything more would build graphs for minutes
    else:
        report = judged.with_guards(problem, how)
        found = explained(report, judged, problem, how)
        if found.cause == "forward-mismatch":
            with suppress(Exception):  # a law that the code refuses shows nothing
                found = broken_law(found, subject, problem.arrays)
        report = found if found.cause in (report.cause, "clipped") else _also(report, found)
    worst = max(tensor.relative_error for tensor in report.tensors.values())
    if report and problem.precision != problem.dtype and worst < problem.precision.roundoff / 1000:
        raise NotImplementedError(f"nothing was computed in {problem.precision.name}")
    return report


def _also(report: Report, found: Report) -> Report:
    """Programs rely on a case's causes, so what explains one further goes beside it."""
    reason = f"{report.reason} {found.reason.removesuffix(report.reason)}".strip()
    return replace(report, reason=reason, details={**report.details, "also": found.cause})
