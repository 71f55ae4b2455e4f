"""A finding in plain sentences: since when, what, and whether it is still so."""

import re
import statistics
from dataclasses import replace
from typing import get_args

import pandas as pd

from rnnbench.history.change.kinds import OfResults
from rnnbench.history.commands import release
from rnnbench.history.findings.events import Event, Group
from rnnbench.history.findings.finding import Finding
from rnnbench.history.findings.locate import History
from rnnbench.history.findings.phrases import change_words, size_words, state_words, subject_words
from rnnbench.history.table.lines import sorted_versions
from rnnbench.history.table.samples import record_beside
from rnnbench.history.table.setups import may_lie_between
from rnnbench.units import counted
from rnnbench.verdicts import PASSING

_MOST_PLACES = 3


def title(
    finding: Finding,
    group: Group,
    history: History,
    placing: Event,
    around: tuple[pd.Series, pd.Series],
) -> str:
    """`group` has the worst first. `around` are the rows before and after the `placing` event."""
    worst, event = group[0], group[0].event
    past = finding.recovered or bool(finding.last_measured) or _has_other_size(event)
    opening = _since(finding, group, history, placing, around, past) if finding.start else ""
    if event.after and event.kind not in get_args(OfResults):
        named = [one for one in group if one.state.is_like(worst.state)]
        state = next((one.state for one in named if not one.state.is_vague), worst.state)
        did, opening = state_words(state, past), opening or _always(group, history)
        if event.before and event.end == event.row:  # the end of a fault that was always there
            opening, did = _until(finding, around[0]), state_words(event.before, True)
        elif placing.end == placing.row:
            opening = _until(finding, around[0])
    else:
        named = [worst] if event.size else group
        did = change_words(event, history.rows["unit"].iloc[event.row], past)
    said = [f"{opening}, {subject_words(named, history.shapes)} {did}."]
    said += [_outcome(finding, group, history), _others(finding, group, named)]
    return " ".join(filter(None, said))


def _has_other_size(event: Event) -> bool:
    return event.now is not None and size_words(event.now[1]) != size_words(event.ratio)


def _short(version: str) -> str:
    return re.sub(r"^(\d+\.\d+)\.0$", r"\1", release(version))


def _run_words(row: pd.Series) -> str:
    loose = {"dirty": "the uncommitted changes of", "none": "the run of"}.get(row["source"])
    return f"{loose} {row['date']:%Y-%m-%d %H:%M} UTC" if loose else f"commit {row['commit'][:8]}"


def _since(
    finding: Finding,
    group: Group,
    history: History,
    placing: Event,
    around: tuple[pd.Series, pd.Series],
    past: bool,
) -> str:
    """It names one commit or release only where the one before was measured, and was not so."""
    since, (before, start) = "From" if past else "Since", around
    was = placing.before.verdict if placing.before and placing.worse else "ok"
    is_hidden = was not in PASSING and placing.kind != "more wrong"  # it may have been there
    if finding.axis == "commit":
        if finding.kind == "creeping":
            return f"{since} about {_run_words(start)}"
        if is_hidden and was != "wrong":
            return f"{since} {_run_words(start)} or earlier"
        if finding.unmeasured > 0:
            return f"{since} a commit in {finding.previous[:8]}..{finding.start[:8]}"
        return f"{since} {_run_words(start)}"
    also = history.setups[before["setup"]].differences(history.setups[start["setup"]])
    others = ", ".join(f"{n} {_short(new)}" for n, (_, new) in also.items() if n != finding.axis)
    old, new = release(finding.previous), release(finding.start)
    named = _short(new) + (f" (with {others})" if others else "")
    if is_hidden:
        showing = history.rows.iloc[[one.event.newest for one in group]].to_dict("records")
        last = sorted_versions(history.place(finding.axis, row) for row in showing)[-1]
        span = f"{finding.axis} {named}" + (f" to {_short(last)}" if last != finding.start else "")
        is_all = was == "unsupported" and not placing.recovered
        return f"In every version that has it ({span})" if is_all else f"In {span}"
    follows = record_beside(history.folder / start["file"]).follows.get(finding.axis)
    if follows != old and may_lie_between(old, new, patches=False):
        return f"{since} a release between {finding.axis} {_short(old)} and {named}"
    return f"{since} {finding.axis} {named}"


def _until(finding: Finding, before: pd.Series) -> str:
    if finding.axis == "commit":
        return f"Up to {_run_words(before)}"
    return f"Up to {finding.axis} {_short(finding.previous)}"


def _always(group: Group, history: History) -> str:
    return f"In every run {_places(group, history)}".strip()


def _places(group: Group, history: History) -> str:
    """Its environments, machines and hardware, where others ran the same series without it."""
    rows = history.rows.iloc[[one.event.newest for one in group]]
    like = history.newest[history.newest["benchmark"].isin(rows["benchmark"])]
    like = like[like["params"].isin(rows["params"])]
    machines, words = set(rows["machine"]), []
    if set(like["setup"][like["machine"].isin(machines)]) - set(rows["setup"]):
        words.append(f"with {_environments(group)}")
    if set(like["machine"]) - machines:
        words.append(_on(machines))
    if set(like["hardware"][like["machine"].isin(machines)]) - set(rows["hardware"]):
        words.append(f"with {' or '.join(sorted(set(rows['hardware'])))}")
    return " ".join(words)


def _on(machines: set[str]) -> str:
    return f"on {min(machines)}" if len(machines) == 1 else f"on {len(machines)} machines"


def _environments(group: Group) -> str:
    names = sorted({one.environment for one in group} - {""})
    if all(one.environment in ("", f"torch {one.torch}") for one in group):
        versions = sorted_versions(one.torch for one in group if one.torch)
        return f"torch {', '.join(dict.fromkeys(map(_short, versions)))}" if versions else ""
    if len(names) > _MOST_PLACES:
        names[_MOST_PLACES:] = [f"{len(names) - _MOST_PLACES} more"]
    return " and ".join(names)


def _outcome(finding: Finding, group: Group, history: History) -> str:
    event, rows = group[0].event, history.rows
    if finding.last_measured:
        where = _places([one for one in group if one.gone], history) if finding.start else ""
        return f"It was last measured on {finding.last_measured}{f', {where}' if where else ''}."
    if finding.ended:
        return _ending(finding, group, history, finding.ended)
    if finding.axis == "commit" and event.now:
        row, left = event.now
        now = change_words(replace(event, ratio=left), rows["unit"].iloc[row], False)
        return f"Partly undone at {_run_words(rows.iloc[row])}, so it {now}."
    if finding.axis != "commit" and not finding.confirmed:
        return "That was seen in one pass over the versions, and counts once it repeats."
    if finding.axis == "commit" or not (finding.regression or event.turn):
        return ""
    along = [one for one in group if one.event.axis == finding.axis]
    if all(one.event.recovered for one in along):  # and what is left has yet to get that release
        ends = (history.place(finding.axis, rows.iloc[one.event.end]) for one in along)
        behind = [one for one in group if not (one.event.recovered or one.gone)]
        where = f"with {_environments(behind)} {_on({one.machine for one in behind})}"
        return f"{_ending(finding, along, history, sorted_versions(ends)[-1])} Still so {where}."
    newest = history.place(finding.axis, rows.iloc[along[0].event.newest])
    size = f", by {size_words(event.now[1])}" if event.now else ""
    is_told = finding.regression and newest != finding.start
    return f"Still so in {_short(newest)}{size}." if is_told else ""


def _ending(finding: Finding, group: Group, history: History, ended: str) -> str:
    where, rows = f"in {finding.axis} {_short(ended)}", history.rows
    if finding.axis == "commit":
        where = f"at {_run_words(rows[rows['commit'] == ended].iloc[0])}"
    then = {one.event.then for one in group}
    if other := [state for state in then if state and state.verdict not in PASSING]:
        who = "it" if len(then) == 1 else "some of it"
        return f"Then, {where}, {who} {state_words(max(other), True)} instead."
    return f"{'Mended' if finding.regression or group[0].event.turn else 'Undone'} {where}."


def _others(finding: Finding, group: Group, named: Group) -> str:
    if finding.count == 1:
        return ""
    if not group[0].event.size:
        unlike = len({one.label for one in group} - {one.label for one in named})
        otherwise = f"; {unlike} of them in another way" if unlike else ""
        return f"It shows in {counted(finding.count, 'series')}{otherwise}."
    rest = statistics.median(member.ratio for member in finding.members[1:])
    size = size_words(rest, finding.kind == "faster") + (
        " at the median" if finding.count > 2 else ""
    )
    back = {(one.label, one.metric) for one in group if one.event.recovered}
    back -= {(one.label, one.metric) for one in group if not one.event.recovered}
    undone = f"; {len(back)} recovered since" if back and not finding.recovered else ""
    return f"{counted(finding.count - 1, 'more series')} moved with it, by {size}{undone}."
