"""Which events have one cause, and the id by which users' files name it."""

import hashlib
from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

from rnnbench.history.findings.clusters import by_place
from rnnbench.history.findings.events import Event, Group, Located
from rnnbench.history.table.lines import version_key
from rnnbench.verdicts import FAULTY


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
    return one.variant * (bool(one.event.turn) and of_no_commit(one.event))


def parts(located: Iterable[Located]) -> Iterator[Part]:
    groups: dict[tuple[object, ...], Group] = defaultdict(list)
    for one in located:
        event = one.event
        version = one.place * (event.axis != "commit")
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
        causes[number] = [part, *(own for other in others for own in causes.pop(other))]
        if others:
            marks |= {mark for mark, home in homes.items() if home in others}
        homes |= dict.fromkeys(marks, number)
    return [sorted(own, key=_lead) for own in causes.values()]


def _lead(part: Part) -> tuple[object, ...]:
    one = part.first
    since = version_key(one.place) if one.event.axis != "commit" else ()
    return since, one.state.verdict != "wrong", one.state.verdict != "error", part.id
