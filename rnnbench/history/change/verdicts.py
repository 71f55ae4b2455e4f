"""Whether one verdict is worse than another."""

from rnnbench.history.change.kinds import Way
from rnnbench.history.table.lines import State
from rnnbench.verdicts import FAULTY, PASSING, UNKNOWN


def way_of_verdicts(before: State, after: State, like_hardware: bool = True) -> Way:
    """Any new fault is worse, whatever was there. Other hardware may lack a feature."""
    if before.is_like(after):
        return "same"
    if UNKNOWN in (before.verdict, after.verdict):
        return "unclear"
    if after.verdict in FAULTY:
        return "worse"
    if after.verdict in PASSING:
        return "same" if before.verdict in PASSING else "better"
    if before.verdict not in PASSING:
        return "same"
    if after.verdict == "inconclusive":
        return "unclear"
    return "worse" if like_hardware else "same"
