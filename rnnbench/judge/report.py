"""What a check found."""

import html
import textwrap
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from rnnbench.cases.case import Case
from rnnbench.judge.discrepancy import HUGE, Discrepancy
from rnnbench.verdicts import PASSING, with_cause

ADVICE = {
    "relu-at-zero": "ReLU has no derivative at 0, so neither slope is wrong. To match another run, "
    "spell ReLU the same way in both, or use an init that leaves no unit at exactly 0.",
    "reduced-precision": "Look for TF32, autocast or a cast to a narrower dtype, and switch it off "
    "where you need every digit.",
    "narrow-accumulation": "Sum the weight gradients in float32. Under autocast, pass "
    "cache_enabled=False or use the fused layer.",
    "detached-state": "Carry the state from step to step without .detach(), .data, .item() or a "
    "new tensor.",
    "truncated-bptt": "If the truncation is meant, check one chunk at a time. If not, remove the "
    ".detach() between chunks.",
    "scaled-gradient": "Look for a backward that runs twice, gradients that are not zeroed, a "
    "hook, or a mean in place of a sum.",
    "missing-gradient": "Look for .detach(), .data, torch.no_grad(), a parameter that is rebuilt "
    "or unused, or a backward that returns None.",
    "gate-order": "Reorder the gates' rows, in the implementation or in `load`.",
    "gru-reset-before": "torch computes n = tanh(W_in·x + b_in + r∘(W_hn·h + b_hn)). "
    "Apply the reset gate after the matrix; weights don't carry over between the two forms.",
    "forward-mismatch": "Compare the equations with torch's, starting at the first step that is "
    "off.",
    "backward-mismatch": "The forward pass is right. Check the derivative of what feeds the "
    "tensors that are off, and look for in-place changes through .data.",
    "nondeterministic": "Look for state kept between calls, uninitialised memory, a race, or a "
    "random generator of its own.",
    "mutated-input": "Clone a tensor before changing it in place.",
    "non-finite": "Look for an overflowing exp, a division by zero or uninitialised memory.",
    "shared-parameters": "Give the candidate its own copy, as with load_state_dict.",
    "different-weights": "Copy them first: candidate.load_state_dict(reference.state_dict()).",
}


@dataclass(frozen=True, repr=False)
class Report:
    """True for the verdicts `ok` and `convention`. Print it to see what was found."""

    verdict: str
    cause: str | None = None
    reason: str = ""  # what was seen, in a sentence or two
    tensors: Mapping[str, Discrepancy] = field(default_factory=dict)
    limit: float = 0.0
    subject: str = ""
    case: Case | None = None
    dtype: str = ""
    device: str = ""
    # Where known: `slope`, `every`, `order`, `factor`, `format`, `step`, `gates`, `rows`, `kernel`
    # and `along_time`.
    details: Mapping[str, Any] = field(default_factory=dict)
    environment: Mapping[str, Any] = field(default_factory=dict)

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
            "advice": ADVICE.get(self.cause or "", ""),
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
        advice = f"What to do: {ADVICE[self.cause]}" if self.cause else ""
        for paragraph in filter(None, (self.reason, advice)):
            lines += textwrap.wrap(
                paragraph, 96, initial_indent="  ", subsequent_indent="  ", break_on_hyphens=False
            )
        return "\n".join(lines + self._table())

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

    __repr__ = __str__  # what pytest and a REPL show

    def _repr_html_(self) -> str:
        colour = "#009E73" if self else "#D55E00"
        style = f"border-left:4px solid {colour};padding-left:8px"
        return f'<pre style="{style}">{html.escape(str(self))}</pre>'
