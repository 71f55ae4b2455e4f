"""The laws about calls: equal calls agree, and so do torch's modes. Every check uses them."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager, suppress
from dataclasses import dataclass, replace

import numpy as np
import torch
from torch import nn

from rnnbench.errors import one_line
from rnnbench.judge.discrepancy import Results, largest
from rnnbench.judge.report import Report, Where
from rnnbench.judge.running.isolation import random_state, replay
from rnnbench.judge.running.session import Run, Session, to_arrays
from rnnbench.verdicts import Cause


class NotTriedError(Exception):
    """The law can't be tried on this code. The message says why."""


@dataclass(frozen=True)
class _Trial:
    opened: Callable[[], AbstractContextManager[Session]]
    first: Run  # of a fresh session
    allowed: Mapping[str, float]  # how far rounding may move each result
    steady: bool

    def differing(self, results: Results) -> list[str]:
        def differs(name: str, value: np.ndarray | None) -> bool:
            a, b = (np.zeros(()) if v is None else v for v in (value, self.first.results[name]))
            if a.ndim and b.ndim and a.shape != b.shape:
                return True
            same = (a == b) | (np.isnan(a) & np.isnan(b))
            return largest(np.where(same, 0.0, a - b)) > self.allowed[name]

        return [name for name in results if name in self.allowed and differs(name, results[name])]


Finding = tuple[list[str], str]  # the tensors that differ, and when


@np.errstate(all="ignore")
def guarded(
    report: Report,
    opened: Callable[[], AbstractContextManager[Session]],
    first: Run,
    steady: bool = True,
) -> Report:
    """`report`, unless a guard finds a fault. Its floors say how far two runs may be apart.

    Without `steady`, training and evaluation differ by design.
    """
    if report.cause in ("non-finite", "mutated-input", "nondeterministic") or not report.tensors:
        return report
    # Another mode may take another form, which rounds in its own way. 16 bits leave less room.
    room = 2 if report.limit < 16 else 32
    allowed = {
        name: max(room * report.limit * tensor.floor, 8 * tensor.error * bool(report))
        for name, tensor in report.tensors.items()
        if name in first.results
    }
    trial, checked, unchecked = _Trial(opened, first, allowed, steady), [], {}
    for cause, guard in _GUARDS if report else _GUARDS[:1]:
        try:
            for names, when in guard(trial):
                if names:
                    reason = f"{', '.join(names[:6])} changed {when}."
                    found = replace(report, verdict="wrong", cause=cause, reason=reason)
                    return replace(found, where=Where.of(tensor=names[0]), off=None)
            checked.append(cause)
        except NotTriedError as why:
            unchecked[f"{cause}: {why.args[0]}"] = why.args[1]
            checked.append(cause)
    return report.noting(checked, unchecked)


@contextmanager
def _buffers_kept(session: Session) -> Iterator[Callable[[], bool]]:
    """State in registered buffers is there by design. Yields whether any has changed."""
    places = [
        (part, name, buffer, buffer.detach().clone())
        for module in session.modules
        for part in module.modules()
        for name, buffer in part.named_buffers(recurse=False)
    ]

    def changed() -> bool:
        now = ((getattr(part, name), before) for part, name, _, before in places)
        return any(a is None or not torch.equal(a, b) for a, b in now)

    empty = [
        (part, name)
        for module in session.modules
        for part in module.modules()
        for name, buffer in part._buffers.items()
        if buffer is None
    ]
    yield changed
    for part, name, buffer, before in places:
        buffer.data = before
        setattr(part, name, buffer)
    for part, name in empty:
        setattr(part, name, None)


def _equal_calls(trial: _Trial) -> Iterator[Finding]:
    with trial.opened() as session:
        # Other numbers may be invalid for it, which is no fault.
        with _buffers_kept(session), _weights_halved(session), suppress(Exception):
            session.start(True)
        real = session.start(False)
        yield trial.differing(to_arrays(real.outputs)), "after a call with other inputs and weights"
        with suppress(Exception):
            session.start(True)
        yield trial.differing(to_arrays(real.outputs)), "when it was called again: they are reused"
        if not trial.first.gradients:
            return
        try:
            gradients = real.backward(True)
            yield trial.differing(gradients), "with another call between forward and backward"
            yield trial.differing(real.backward(False)), "in a second backward pass"
        except RuntimeError as error:
            raise NotTriedError("a second backward pass", one_line(error)) from None


@contextmanager
def _weights_halved(session: Session) -> Iterator[None]:
    def scale(factor: float) -> None:
        with torch.no_grad():  # as an optimiser changes them
            for weight in session.weights:
                weight.mul_(factor)

    scale(0.5)
    yield
    scale(2.0)


def _modes(trial: _Trial) -> Iterator[Finding]:
    with trial.opened() as session:
        try:
            plain, stateful = _without_graph(session)
        except Exception as error:
            raise NotTriedError("no_grad", one_line(error)) from None
        parts = [part for module in session.modules for part in module.modules()]
        by_design = stateful or not trial.steady or any(map(_has_dropout, parts))
        if not stateful:  # noise may be drawn in another way by another kernel
            yield trial.differing(plain), "under torch.no_grad()"
        if not parts:
            return
        if not by_design:
            training = any(part.training for part in parts)
            for module in session.modules:
                module.train(not training)
            try:
                other, by_design = _without_graph(session)
            except Exception as error:
                raise NotTriedError("training and evaluation", one_line(error)) from None
        if by_design or other.keys() != plain.keys():
            why = "it is random, keeps statistics or returns other things in one of them"
            raise NotTriedError("training and evaluation", why)
        yield trial.differing(other), "between training and evaluation mode"


def _without_graph(session: Session) -> tuple[Results, bool]:
    """The outputs, and whether the call drew random numbers or changed a buffer."""
    replay(session.device)
    before = random_state()
    with _buffers_kept(session) as changed, torch.no_grad():
        outputs = to_arrays(session.start(False).outputs)
        return outputs, changed() or random_state() != before


def _has_dropout(part: nn.Module) -> bool:
    """A rate of 1 draws nothing, and cuDNN draws from a generator of its own."""
    rates = (getattr(part, name, 0) for name in ("dropout", "p"))
    return any(isinstance(rate, (int, float)) and rate > 0 for rate in rates)


_GUARDS: list[tuple[Cause, Callable[[_Trial], Iterator[Finding]]]] = [
    ("nondeterministic", _equal_calls),
    ("mode-mismatch", _modes),
]
