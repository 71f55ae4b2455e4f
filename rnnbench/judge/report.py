"""What a check found."""

import html
import textwrap
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import Protocol

from rnnbench.cases.case import Case
from rnnbench.cases.series import HUGE
from rnnbench.judge.discrepancy import Details, Discrepancy
from rnnbench.store.entries import Environment
from rnnbench.verdicts import PASSING, Cause, Verdict, with_cause

_PYTEST_SHOWS = 240  # characters of an assertion's message that is no string


class _Printer(Protocol):
    def text(self, text: str) -> None: ...


class Where(dict[str, int | str | None]):
    """Where a fault shows first, as keys and as attributes. Each is None if unknown."""

    seq_len = property(lambda self: self["seq_len"])
    tensor = property(lambda self: self["tensor"])
    step = property(lambda self: self["step"])
    row = property(lambda self: self["row"])
    width = property(lambda self: self["width"])

    @classmethod
    def of(cls, seq_len: int | None = None, width: int | None = None) -> "Where":
        return cls(seq_len=seq_len, tensor=None, step=None, row=None, width=width)

    def __str__(self) -> str:
        words = {"tensor": "{}", "step": "time step {}", "row": "row {}", "seq_len": "length {}"}
        words["width"] = "width {}"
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
    details: Details = field(default_factory=Details)
    environment: Environment = field(default_factory=dict)
    where: Where | None = None
    checked: tuple[str, ...] = ()
    unchecked: Mapping[str, str] = field(default_factory=dict)  # with the reason for each
    advice: str = ""

    def assert_ok(self) -> None:
        __tracebackhide__ = True  # pytest then points at the caller
        if not self:
            raise AssertionError(str(self))

    def __bool__(self) -> bool:
        return self.verdict in PASSING

    @property
    def drift(self) -> float:
        """The worst tensor's error over its floor. It is never small where nothing was judged."""
        return max((tensor.drift for tensor in self.tensors.values()), default=HUGE)

    @property
    def relative_error(self) -> float:
        """The worst tensor's. It is never small where nothing was judged."""
        return max((tensor.relative_error for tensor in self.tensors.values()), default=HUGE)

    def to_dict(self) -> dict[str, object]:
        return {
            "verdict": self.verdict,
            "cause": self.cause,
            "reason": self.reason,
            "advice": self.advice,
            "where": self.where and dict(self.where),
            "checked": list(self.checked),
            "unchecked": dict(self.unchecked),
            "relative_error": self.relative_error if self.tensors else None,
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
        verdict = with_cause(self.verdict, self.cause)
        if not self.tensors:
            return verdict
        drift = f"drift {self.drift:.3g} (limit {self.limit:g})"
        return f"{verdict}, relative error {self.relative_error:.2g}, {drift}"

    def __str__(self) -> str:
        setting = ", ".join(str(part) for part in (self.case, self.dtype, self.device) if part)
        lines = [f"{self.subject}: {self.headline}", f"  {setting}"]
        paragraphs = [
            self.reason,
            f"Where: {self.where}." if self.where and self.case is None and str(self.where) else "",
            f"What to do: {self.advice}" if self.advice else "",
        ]
        lines += _wrapped(paragraphs) + self._table()
        if self:
            lines += _wrapped(self._coverage())
        if "reproduce" in self.details:
            lines += ["  To see it again:", textwrap.indent(self.details["reproduce"], "    ")]
        return "\n".join(lines)

    def _coverage(self) -> list[str]:
        by_reason: dict[str, list[str]] = {}
        for name, why in self.unchecked.items():
            by_reason.setdefault(why.rstrip("."), []).append(name)
        gaps = [f"Not checked: {', '.join(names)} ({why})." for why, names in by_reason.items()]
        return [f"Checked: {', '.join(self.checked)}.", *gaps]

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

    def _repr_pretty_(self, printer: _Printer, cycle: bool) -> None:
        printer.text(str(self))

    def _repr_html_(self) -> str:
        colour = "#009E73" if self else "#D55E00"
        style = f"border-left:4px solid {colour};padding-left:8px"
        return f'<pre style="{style}">{html.escape(str(self))}</pre>'


def _wrapped(paragraphs: Iterable[str]) -> list[str]:
    wrapper = textwrap.TextWrapper(96, "  ", "  ", break_on_hyphens=False)
    return [line for paragraph in paragraphs for line in wrapper.wrap(paragraph)]
