"""A finding in plain sentences: since when, what, and whether it is still so."""

import re
import statistics
from dataclasses import replace

import pandas as pd

from rnnbench.history.commands import release
from rnnbench.history.findings.events import Group
from rnnbench.history.findings.finding import Finding
from rnnbench.history.findings.locate import History
from rnnbench.history.findings.phrases import change_words, size_words, state_words, subject_words
from rnnbench.history.table.lines import sorted_versions
from rnnbench.units import counted
from rnnbench.verdicts import PASSING

_MOST_PLACES = 3


def title(
    finding: Finding, group: Group, history: History, around: tuple[pd.Series, pd.Series]
) -> str:
    """`group` has the worst first. `around` are the rows before it and where it began."""
    worst, event, rows = group[0], group[0].event, history.rows
    past = finding.recovered or bool(finding.last_measured or event.eased)
    since = _since(finding, history, *around)
    if not event.turn:
        did = change_words(event, rows["unit"].iloc[event.row], past)
        named, opening = [worst], f"{'From' if past else 'Since'} {since}"
    else:
        alike = [one for one in group if one.state.is_like(worst.state)]
        named = [
            one for one in alike if one.place == worst.place and (past or not one.event.recovered)
        ]
        state = next((one.state for one in named if not one.state.is_vague), worst.state)
        did = state_words(state, past) if event.after else change_words(event, "", past)
        opening = (
            f"{'From' if past else 'Since'} {since}" if finding.start else _always(group, history)
        )
        if (
            event.before and event.end == event.row
        ):  # it is the end of a fault that was always there
            opening, did = f"Before {since}", state_words(event.before, True)
    said = [f"{opening}, {subject_words(named, history.shapes)} {did}."]
    said += [_outcome(finding, group, history), _others(finding, group)]
    return " ".join(filter(None, said))


def _short(version: str) -> str:
    return re.sub(r"^(\d+\.\d+)\.0$", r"\1", release(version))


def _run_words(row: pd.Series) -> str:
    loose = {"dirty": "the uncommitted changes of", "none": "the run of"}.get(row["source"])
    return f"{loose} {row['date']:%Y-%m-%d %H:%M} UTC" if loose else f"commit {row['commit'][:8]}"


def _since(finding: Finding, history: History, before: pd.Series, start: pd.Series) -> str:
    if finding.axis != "commit":
        also = history.setups[before["setup"]].differences(history.setups[start["setup"]])
        others = ", ".join(
            f"{n} {_short(new)}" for n, (_, new) in also.items() if n != finding.axis
        )
        return f"{finding.axis} {_short(finding.start)}" + f" (with {others})" * bool(others)
    if finding.kind == "creeping":
        return f"about {_run_words(start)}"
    if finding.unmeasured > 0:
        return f"a commit in {finding.previous[:8]}..{finding.start[:8]}"
    return _run_words(start)


def _always(group: Group, history: History) -> str:
    """Where and when a fault that was always there has been seen."""
    dates = history.rows["date"].iloc[[row for one in group for row in one.event.span or ()]]
    days = list(dict.fromkeys(f"{date:%Y-%m-%d}" for date in (dates.min(), dates.max())))
    when = f"from {days[0]} to {days[1]}" if len(days) > 1 else f"of {days[0]}"
    return f"In the runs {when} {_places(group, history)}".strip()


def _places(group: Group, history: History) -> str:
    """The environments and the machines, each said once. A finding's members have the rest."""
    environments, machines = _environments(group), {one.machine for one in group}
    on = f"on {min(machines)}" if len(machines) == 1 else f"on {len(machines)} machines"
    words = [f"with {environments}"] * bool(environments) + [on] * history.places.several_machines
    return " ".join(words)


def _environments(group: Group) -> str:
    names = sorted({one.environment for one in group} - {""})
    if all(one.environment in ("", f"torch {one.torch}") for one in group):
        versions = sorted_versions(one.torch for one in group if one.torch)
        return f"torch {', '.join(dict.fromkeys(map(_short, versions)))}" * bool(versions)
    if len(names) > _MOST_PLACES:
        names[_MOST_PLACES:] = [f"{len(names) - _MOST_PLACES} more"]
    return " and ".join(names)


def _outcome(finding: Finding, group: Group, history: History) -> str:
    event, rows = group[0].event, history.rows
    if finding.last_measured:
        where = _places(group, history) * bool(finding.start)
        return f"It was last measured on {finding.last_measured}{f', {where}' * bool(where)}."
    if finding.ended:
        where = f"in {finding.axis} {_short(finding.ended)}"
        if finding.axis == "commit":
            where = f"at {_run_words(rows[rows['commit'] == finding.ended].iloc[0])}"
        then = {one.event.then for one in group}
        if other := [state for state in then if state and state.verdict not in PASSING]:
            who = "it" if len(then) == 1 else "some of it"
            return f"Then, {where}, {who} {state_words(max(other), True)} instead."
        return f"{'Mended' if finding.regression or event.turn else 'Undone'} {where}."
    if event.eased:
        row, left = event.eased
        now = change_words(replace(event, ratio=left), rows["unit"].iloc[row], False)
        return f"Partly undone at {_run_words(rows.iloc[row])}, so it {now}."
    if finding.axis == "commit" or not finding.regression:
        return ""
    newest = history.place(finding.axis, rows.iloc[event.newest])
    return f"Still so in {_short(newest)}." * (newest != finding.start)


def _others(finding: Finding, group: Group) -> str:
    if finding.count == 1:
        return ""
    if group[0].event.turn:
        return f"It shows in {counted(finding.count, 'series')}."
    rest = statistics.median(member.ratio for member in finding.members[1:])
    size = size_words(rest, finding.kind == "faster") + " at the median" * (finding.count > 2)
    back = {(one.label, one.metric) for one in group if one.event.recovered}
    back -= {(one.label, one.metric) for one in group if not one.event.recovered}
    undone = f"; {len(back)} recovered since" * bool(back and not finding.recovered)
    return f"{counted(finding.count - 1, 'more series')} moved with it, by {size}{undone}."
