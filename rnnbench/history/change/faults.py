"""Whether code whose verdict stayed the same is faulty in a new or a larger way."""

from collections.abc import Iterator
from dataclasses import dataclass

from rnnbench.history.change.answers import were_given_alike
from rnnbench.history.change.kinds import Extent, OfResults, Way
from rnnbench.history.change.values import ERROR_GROWTH
from rnnbench.history.change.verdicts import way_of_verdicts
from rnnbench.history.table.lines import State
from rnnbench.store.entries import Entry, Fault, StoredReport
from rnnbench.verdicts import OF_PRECISION

_AT = " at length "
_GROWTH = 1.2  # on the same numbers, a fault's error has no noise but rounding


@dataclass(frozen=True)
class Worsening:
    kind: OfResults
    way: Way
    before: State
    after: State
    words: str


def worsening(old: Entry, new: Entry) -> Worsening | None:
    before, after = (State.of(entry["verdict"], entry.get("cause")) for entry in (old, new))
    if "other_sizes" in old and "other_sizes" in new:
        before, after = State(old["other_sizes"]["verdict"]), State(new["other_sizes"]["verdict"])
        if (way := way_of_verdicts(before, after)) in ("worse", "unclear"):
            said = f"In the default check: {new['other_sizes']['reason']}"
            return Worsening("fails at other sizes", way, before, after, said)
    if after.verdict != "wrong" or not before.is_like(after) or after.cause == "nondeterministic":
        return None
    said = next(_more_wrong(old, new, after.cause), "")
    return Worsening("more wrong", "worse", before, after, said) if said else None


def extent_of(entry: Entry) -> Extent:
    """A tensor of a trial other than the timed one is named with its length."""
    errors, fault = (
        {name: own[2] for name, own in _off(entry.get("report", {})).items()},
        entry.get("fault"),
    )
    length = (fault and fault["seq_len"]) or 0
    if fault and fault["tensors"] != entry.get("report", {}).get("tensors"):
        errors |= {f"{name}{_AT}{length}": own[2] for name, own in _off(fault).items()}
    return Extent(tuple(errors.items()), length)


def reaches_further(extent: Extent, than: Extent, cause: str) -> bool:
    """Which tensors a loss of precision puts past their limit is partly luck."""
    if not than.errors or cause == "nondeterministic":
        return False
    known = dict(than.errors)
    unlisted = max(known.values()) if cause in OF_PRECISION else 0.0
    return 0 < extent.length < than.length or any(
        error > _growth(cause) * known.get(name, unlisted)
        for name, error in extent.errors
        if _AT not in name or extent.length == than.length
    )


def _growth(cause: str) -> float:
    return ERROR_GROWTH if cause in OF_PRECISION else _GROWTH


def _off(report: StoredReport | Fault) -> dict[str, list[float]]:
    tensors = report.get("tensors", {})
    return {name: own for name, own in tensors.items() if own[0] > report["limit"] * own[1]}


def _more_wrong(old: Entry, new: Entry, cause: str) -> Iterator[str]:
    is_alike = were_given_alike(old, new)
    yield from _grown(old.get("report", {}), new.get("report", {}), cause, is_alike)
    if "fault" not in old or "fault" not in new or old.get("shape") != new.get("shape"):
        return
    before, after = old["fault"], new["fault"]
    if before["seq_len"] and after["seq_len"] and after["seq_len"] < before["seq_len"]:
        yield f"It is wrong from length {after['seq_len']} on, and was from {before['seq_len']}."
    if (before["seq_len"], before["trial"]) == (after["seq_len"], after["trial"]):
        yield from _grown(before, after, cause, is_alike)


def _grown(
    old: StoredReport | Fault, new: StoredReport | Fault, cause: str, is_alike: bool
) -> Iterator[str]:
    """Tensor by tensor, where both had the same numbers and names. Else by the worst one."""
    if not (before := old.get("tensors")):
        return
    worst = max(own[2] for own in before.values())
    for name, (error, floor, relative) in sorted(_off(new).items(), key=lambda own: -own[1][2]):
        if not (is_alike and name in before):
            if relative > ERROR_GROWTH * worst:
                yield f"Its largest relative error grew from {worst:.2g} to {relative:.2g}."
        elif error > _growth(cause) * before[name][0] + 2 * new["limit"] * floor:
            yield f"The relative error of {name} grew from {before[name][2]:.2g} to {relative:.2g}."
