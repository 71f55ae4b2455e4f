"""Which events of one kind began at the same commit."""

from collections import defaultdict

from rnnbench.history.findings.events import Group

_STEADY = 0.003  # a series with less noise than this places its steps exactly
_CLEAR = 8  # and so does a step of this many times its noise, outliers aside


def by_place(group: Group) -> list[Group]:
    """Events whose ranges of commits overlap have one cause. Noise can misplace a small step."""
    spots: dict[tuple[int, int], Group] = defaultdict(list)
    for one in group:
        spots[one.after, one.at].append(one)
    clusters: dict[int, Group] = {}
    # The narrowest ranges, and among them the most shared, say best where a cause lies.
    for after, at in sorted(spots, key=lambda spot: (spot[1] - spot[0], -len(spots[spot]), spot)):
        members = spots[after, at]
        homes = [
            home
            for home in range(after - 1, at + 3)
            if home in clusters and (after < home <= at or _may_stray(members, clusters[home]))
        ]
        home = max(homes, key=lambda near: len(clusters[near]), default=at)
        clusters.setdefault(home, []).extend(members)
    return list(clusters.values())


def _may_stray(members: Group, cluster: Group) -> bool:
    """Whether these steps may belong to a cluster that lies a commit or two away."""
    steps = [one.event for one in members]
    if not all(step.ratio > 0 and step.noise > _STEADY for step in steps):
        return False
    faint = all(step.size < _CLEAR * step.noise for step in steps)
    return faint or 5 * len(members) <= len(cluster)
