"""The operators whose calls changed most between two runs: why a time moved."""

import math
from typing import NamedTuple

from rnnbench.store.entries import Operators

_MOST = 3
_SHARE_MOVED = 0.1  # of the step's time, where the calls stayed the same


class OperatorChange(NamedTuple):
    name: str
    base_calls: int
    head_calls: int
    base_share: float = math.nan  # of the step's time; known only where both were just measured
    head_share: float = math.nan

    def __str__(self) -> str:
        calls = f"{self.base_calls:,} → " if self.base_calls != self.head_calls else ""
        said = f"{self.name}: {calls}{self.head_calls:,} call{'' if self.head_calls == 1 else 's'}"
        if math.isnan(self.base_share + self.head_share):
            return said
        return f"{said}, {self.base_share:.0%} → {self.head_share:.0%} of the time"


def operator_changes(
    base: Operators | None, head: Operators | None, ratio: float | None = None
) -> tuple[OperatorChange, ...]:
    """With `ratio`, HEAD's time over BASE's, shares of the time are told and set the order."""
    if not base or not head:
        return ()
    timed = ratio is not None and all(
        len(counts) > 1 for counts in (*base.values(), *head.values())
    )
    changes = []
    for name in sorted(base.keys() | head.keys()):
        old, new = (side.get(name, [0, 0.0]) for side in (base, head))
        changes.append(
            OperatorChange(name, int(old[0]), int(new[0]), *([*old[1:], *new[1:]] if timed else []))
        )

    def added_time(one: OperatorChange) -> float:
        return abs(one.head_share * (ratio or 1) - one.base_share) if timed else 0.0

    def size(one: OperatorChange) -> tuple[float, float]:
        more = one.head_calls - one.base_calls
        return added_time(one), more * math.log((one.head_calls + 1) / (one.base_calls + 1))

    moved = [
        one
        for one in changes
        if one.base_calls != one.head_calls
        or (abs(one.head_share - one.base_share) > _SHARE_MOVED and added_time(one) > _SHARE_MOVED)
    ]
    return tuple(sorted(moved, key=size, reverse=True)[:_MOST])
