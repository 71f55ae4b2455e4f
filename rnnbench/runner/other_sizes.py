"""Adds the default check's verdict to that of the timed size, for a user's own code."""

from collections.abc import Callable

from rnnbench.cases.series import MODEL_CELL, Series
from rnnbench.cases.workloads import RECURRENCE_SIZES, fingerprint
from rnnbench.checks import OTHER_SIZES
from rnnbench.measure.plan import Plan
from rnnbench.runner.server import FailedError
from rnnbench.store.entries import Entry
from rnnbench.verdicts import FAULTY, PASSING, STATUS


class OtherSizes:
    """Series that differ only in their length or batch share one check."""

    def __init__(self, plan: Plan, check: Callable[[str], Entry]) -> None:
        self._plan, self._check, self._known = plan, check, dict[object, Entry]()

    def added_to(self, timed: Entry, series: str) -> Entry:
        """Only a silent fault changes the verdict: code may well be meant for some sizes alone."""
        is_open = timed["verdict"] in PASSING or not Series.parse(series).is_model_variant
        if not is_open or timed["verdict"] in (*FAULTY, *STATUS) or not (found := self._of(series)):
            return timed
        verdict, reason = found["verdict"], found["reason"]
        if Series.parse(series).is_model_variant:  # which must take what its model takes
            if verdict not in PASSING:
                return timed | found | {"report": timed["report"] | found.get("report", {})}
            return timed | {
                "reason": f"{timed['reason']} {reason}".strip(),
                "stream": found["stream"],
            }
        if verdict == "wrong":
            report = timed["report"] | found["report"]
            return timed | found | {"reason": f"In the default check: {reason}", "report": report}
        told = "" if verdict in PASSING else f"The default check gives {verdict}: {reason}"
        both = f"{timed['reason']} {told}".strip()
        return timed | {"other_sizes": {"verdict": verdict, "reason": reason}, "reason": both}

    def _of(self, series: str) -> Entry | None:
        plan, one = self._plan, Series.parse(series)
        scope, shape = plan.scope(one), plan.shape(one) or {}
        is_plain_model = one.cell == MODEL_CELL and not one.is_model_variant
        if is_plain_model or not plan.target(one) or OTHER_SIZES in scope.skip:
            return None
        options = {name: value for name, value in shape.items() if name not in RECURRENCE_SIZES[:2]}
        like = one if one.is_model_variant else one._replace(workload=fingerprint(options))
        if (key := (like, scope, plan.budget(series))) not in self._known:
            try:
                self._known[key] = self._check(series)
            except FailedError as error:
                self._known[key] = {
                    "verdict": error.failure.verdict,
                    "reason": error.failure.reason,
                }
        return self._known[key]
