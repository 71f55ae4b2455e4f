"""What a check found."""

import html
import textwrap
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from rnnbench.cases.case import Case
from rnnbench.cases.formats import Format
from rnnbench.judge.advice import advice_for
from rnnbench.judge.discrepancy import HUGE, Discrepancy, limit_for
from rnnbench.verdicts import PASSING, VERDICTS, Cause, Verdict, with_cause

_PYTEST_SHOWS = 240  # characters of an assertion's message that is no string


class Where(dict[str, Any]):
    """Where a fault shows first, as keys and as attributes. Each is None if unknown."""

    seq_len = property(lambda self: self["seq_len"])
    tensor = property(lambda self: self["tensor"])
    step = property(lambda self: self["step"])
    row = property(lambda self: self["row"])

    @classmethod
    def of(
        cls,
        seq_len: int | None = None,
        tensor: str | None = None,
        step: int | None = None,
        row: int | None = None,
    ) -> "Where":
        return cls(seq_len=seq_len, tensor=tensor, step=step, row=row)

    def __str__(self) -> str:
        words = {"tensor": "{}", "step": "time step {}", "row": "row {}", "seq_len": "length {}"}
        return ", ".join(words[key].format(self[key]) for key in words if self[key] is not None)


@dataclass(frozen=True, repr=False)
class Report:
    """True for the verdicts `ok` and `convention`. Print it to see what was found."""

    verdict: Verdict
    cause: Cause | None = None
    reason: str = ""  # what was seen, in a sentence or two
    tensors: Mapping[str, Discrepancy] = field(default_factory=dict)
    limit: float = 0.0
    subject: str = ""
    case: Case | None = None
    dtype: str = ""
    device: str = ""
    # Where known: `slope`, `every`, `order`, `factor`, `format`, `bound`, `relative_error`, `step`,
    # `gates`, `rows`, `kernel`, `along_time` and `reproduce`.
    details: Mapping[str, Any] = field(default_factory=dict)
    environment: Mapping[str, Any] = field(default_factory=dict)
    where: Where | None = None
    checked: tuple[str, ...] = ()
    unchecked: Mapping[str, str] = field(default_factory=dict)  # with the reason for each
    off: np.ndarray | None = field(default=None, compare=False)  # which of where.tensor's elements

    def noting(
        self, checked: Iterable[str], unchecked: Mapping[str, str] | None = None
    ) -> "Report":
        tried = tuple(dict.fromkeys([*self.checked, *checked]))
        return replace(self, checked=tried, unchecked={**(unchecked or {}), **self.unchecked})

    def about(
        self, subject: str, dtype: Format, device: str, environment: Mapping[str, Any]
    ) -> "Report":
        own = replace(
            self, subject=subject, dtype=dtype.name, device=device, environment=environment
        )
        return replace(own, limit=self.limit or limit_for(dtype))

    def assert_ok(self) -> None:
        __tracebackhide__ = True  # pytest then points at the caller
        if not self:
            raise AssertionError(str(self))

    @property
    def advice(self) -> str:
        own = self.case is not None and self.subject in ("RNN", "GRU", "LSTM", "fused", "native")
        return advice_for(self.cause, of_cell=self.case is not None, of_torch=own)

    def __bool__(self) -> bool:
        return self.verdict in PASSING

    @property
    def drift(self) -> float:
        """The worst tensor's error over its floor. It is never small where nothing was judged."""
        return max((tensor.drift for tensor in self.tensors.values()), default=HUGE)

    def to_dict(self) -> dict[str, Any]:
        return {
            "verdict": self.verdict,
            "cause": self.cause,
            "reason": self.reason,
            "advice": self.advice,
            "where": self.where and dict(self.where),
            "checked": list(self.checked),
            "unchecked": dict(self.unchecked),
            "drift": self.drift if self.tensors else None,
            "limit": self.limit,
            "tensors": {name: dict(tensor) for name, tensor in self.tensors.items()},
            "details": dict(self.details),
            "subject": self.subject,
            "case": self.case and self.case.to_dict(),
            "dtype": self.dtype,
            "device": self.device,
            "environment": dict(self.environment),
        }

    @property
    def headline(self) -> str:
        drift = f", drift {self.drift:.3g} (limit {self.limit:g})" if self.tensors else ""
        return with_cause(self.verdict, self.cause) + drift

    def __str__(self) -> str:
        setting = ", ".join(str(part) for part in (self.case, self.dtype, self.device) if part)
        lines = [f"{self.subject}: {self.headline}", f"  {setting}"]
        paragraphs = [
            self.reason,
            f"Where: {self.where}." if self.where and self.case is None and str(self.where) else "",
            f"What to do: {self.advice}" * bool(self.advice),
        ]
        lines += _wrapped(paragraphs) + self._table()
        by_reason: dict[str, list[str]] = {}
        for name, why in self.unchecked.items():
            by_reason.setdefault(why, []).append(name)
        lines += _wrapped(
            [f"Checked: {', '.join(self.checked)}." * bool(self and self.checked)]
            + [
                f"Not checked: {', '.join(names)} ({why})."
                for why, names in by_reason.items()
                if self
            ]
        )
        if "reproduce" in self.details:
            lines += ["  To see it again:", textwrap.indent(self.details["reproduce"], "    ")]
        return "\n".join(lines)

    def _table(self) -> list[str]:
        """The tensors that are off. Naming the others would only hide them."""
        off = {name: t for name, t in self.tensors.items() if t.drift > self.limit}
        if not off:
            return []
        width = max(len(name) for name in [*off, "tensor"])
        lines = [f"    {'tensor':<{width}} {'error':>9} {'floor':>9} {'drift':>9}"]
        for name, t in off.items():
            lines.append(f"    {name:<{width}} {t.error:9.2e} {t.floor:9.2e} {t.drift:9.3g}")
        if len(off) < len(self.tensors):
            lines.append(f"    (the other {len(self.tensors) - len(off)} are within the limit)")
        return lines

    def __repr__(self) -> str:
        """Short enough for pytest to show whole."""
        place = f" at {self.where}" if self.where and str(self.where) else ""
        start = f"{with_cause(self.verdict, self.cause)}{place}"
        text = f"{start}. {self.advice or self.reason}".strip()
        return textwrap.shorten(text, _PYTEST_SHOWS, placeholder=" …")

    def _repr_pretty_(self, printer: Any, cycle: bool) -> None:
        printer.text(str(self))

    def _repr_html_(self) -> str:
        colour = "#009E73" if self else "#D55E00"
        style = f"border-left:4px solid {colour};padding-left:8px"
        return f'<pre style="{style}">{html.escape(str(self))}</pre>'


def _wrapped(paragraphs: Iterable[str]) -> list[str]:
    wrapper = textwrap.TextWrapper(96, "  ", "  ", break_on_hyphens=False)
    return [line for paragraph in paragraphs for line in wrapper.wrap(paragraph)]


def worst_of(reports: Iterable[Report]) -> Report:
    """The first of the worst, with all that any of them checked."""
    every = list(reports)
    worst = max(every, key=lambda report: VERDICTS.index(report.verdict))
    if worst:  # then its figures are those of the largest drift
        alike = [r for r in every if r.verdict == worst.verdict and r.tensors]
        worst = max(alike, key=lambda report: report.drift / (report.limit or 1), default=worst)
    for report in every:
        worst = worst.noting(report.checked, report.unchecked)
    return worst
