"""Which events have one cause, and the id by which users' files name it."""

import hashlib
import statistics
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace

from rnnbench.cases.series import ERROR_METRICS
from rnnbench.history.accepted import Acceptance
from rnnbench.history.findings.clusters import by_place
from rnnbench.history.findings.events import Event, Group, Located
from rnnbench.history.table.lines import version_key
from rnnbench.verdicts import FAULTY

_SLACK = 1.05  # a level's estimate moves a little as results are added


@dataclass(frozen=True)
class Part:
    """Events of one kind at one place. The first one places it best."""

    members: Group

    @property
    def first(self) -> Located:
        return self.members[0]

    @property
    def id(self) -> str:
        """Nothing in it may change. Where a creep began is a guess that each new run moves."""
        one, event = self.first, self.first.event
        place = str(event.ratio > 1) if event.kind == "creeping" else one.place
        identity = event.kind, event.turn, event.changed, place, _scope(one), one.excuse
        return hashlib.sha256(repr(identity).encode()).hexdigest()[:8]


def of_no_commit(event: Event) -> bool:
    """Whether it was always there, or came with a package."""
    return event.kind == "fault" or event.axis != "commit"


def _scope(one: Located) -> str:
    """One commit is one cause. A fault that came with no commit starts out as its variant's."""
    return one.variant if one.event.turn and of_no_commit(one.event) else ""


def parts(located: Iterable[Located]) -> Iterator[Part]:
    groups: dict[tuple[object, ...], Group] = defaultdict(list)
    for one in located:
        event = one.event
        version = "" if event.axis == "commit" else one.place
        rising = event.kind == "creeping" and event.ratio > 1
        groups[
            event.kind, event.turn, event.changed, _scope(one), version, one.excuse, rising
        ].append(one)
    for group in groups.values():
        event = group[0].event
        if event.kind == "creeping":
            yield Part(sorted(group, key=lambda one: (one.event.recovered, -one.event.size)))
        else:
            yield from map(Part, [group] if of_no_commit(event) else by_place(group))


def _marks(part: Part) -> Iterator[tuple[object, ...]]:
    """What it would have in common with another part of the same fault."""
    event = part.first.event
    if not (event.after and event.worse):
        return
    over = all(one.event.recovered or one.gone for one in part.members)
    alike = event.axis, over, part.first.excuse
    for one in part.members:
        if one.place:
            yield *alike, one.place, one.label
        if one.state.verdict not in FAULTY:
            continue
        state = one.state.in_ids
        if not of_no_commit(event):
            yield *alike, one.place, state
        elif state.verdict == "error":
            yield *alike, one.place, state, one.reason or one.variant
        else:
            yield *alike, one.place, state, one.workload
            yield *alike, state, one.workload, one.variant
            if not one.state.is_vague and (one.place or one.state != state):
                yield *alike, one.place, one.state, None


def by_cause(found: Iterable[Part]) -> list[list[Part]]:
    """Each cause's parts. The oldest leads and gives it its id, a wrong result before the rest."""
    causes: dict[int, list[Part]] = {}
    homes: dict[tuple[object, ...], int] = {}
    for number, part in enumerate(found):
        marks = set(_marks(part))
        others = {homes[mark] for mark in marks & homes.keys()}
        causes[number] = [part, *(part for other in others for part in causes.pop(other))]
        if others:
            marks |= {mark for mark, home in homes.items() if home in others}
        homes |= dict.fromkeys(marks, number)
    return [sorted(cause, key=_lead) for cause in causes.values()]


def _lead(part: Part) -> tuple[object, ...]:
    one = part.first
    since = version_key(one.place) if one.event.axis != "commit" else ()
    return since, one.state.verdict != "wrong", one.state.verdict != "error", part.id


def series_of(one: Located) -> str:
    """A verdict and the errors behind it are the whole series', and a cost is one metric's."""
    whole = one.event.turn or one.metric in ("", *ERROR_METRICS)
    return one.label if whole else f"{one.label} {one.metric}"


def ratio_of(group: Group) -> float:
    return statistics.median(one.event.ratio for one in group)


def with_accepted_ids(accepted: Sequence[Acceptance], cause: list[Part]) -> list[Part]:
    """Files of earlier releases accept a cause or one of its parts by its id, until it grows."""

    def reason_for(cause: Sequence[Part]) -> str:
        group = [one for part in cause for one in part.members]
        size, count = max(ratio := ratio_of(group), 1 / ratio), len(set(map(series_of, group)))
        for entry in (one for one in accepted if one.finding == cause[0].id):
            has_grown = entry.ratio and size > _SLACK * max(entry.ratio, 1 / entry.ratio)
            if not has_grown and count <= (entry.count or count):
                return entry.reason
        return ""

    whole = reason_for(cause)
    reasons = [whole or reason_for([part]) for part in cause]
    return [
        Part([replace(one, accepted=reason, earlier="") for one in part.members])
        if reason
        else part
        for part, reason in zip(cause, reasons)
    ]


def by_fault(causes: Sequence[list[Part]]) -> list[list[Part]]:
    """A fault that one machine or version shows joins what another tells of its beginning."""
    joined: list[list[Part]] = []
    homes: dict[tuple[object, ...], list[Part]] = {}
    for cause in sorted(causes, key=lambda event: (_is_standing(event), _is_over(event))):
        faults = set(_faults(cause))
        home = next((homes[fault] for fault in sorted(faults & homes.keys(), key=str)), None)
        if home is not None and _may_join(home, cause):
            home += cause
        else:
            joined.append(home := list(cause))
        homes = dict.fromkeys(faults, home) | homes
    return joined


def _faults(cause: Sequence[Part]) -> Iterator[tuple[object, ...]]:
    for one in (one for part in cause for one in part.members):
        event = one.event
        state = event.before if event.end == event.row else event.after
        is_of_verdict = event.kind not in ("more wrong", "fails at other sizes")
        if state and state.verdict in FAULTY and is_of_verdict:
            yield one.label.removesuffix(one.device), state.in_ids, one.excuse


def _is_standing(cause: Sequence[Part]) -> bool:
    return cause[0].first.event.kind == "fault"


def _is_over(cause: Sequence[Part]) -> bool:
    return all(one.event.recovered or one.gone for part in cause for one in part.members)


def _may_join(home: Sequence[Part], cause: Sequence[Part]) -> bool:
    """A release that mends a fault does so for a machine that has yet to get it. A commit that
    another machine has measured, and is still wrong at, did not.
    """
    if not (_is_over(home) or _is_over(cause)):
        return of_no_commit(home[0].first.event) or of_no_commit(cause[0].first.event)
    return _is_standing(cause) and (home[0].first.event.axis != "commit" or _is_over(cause))
