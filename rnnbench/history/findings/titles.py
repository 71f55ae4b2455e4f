"""A finding in one sentence."""

from collections.abc import Mapping, Sequence

from rnnbench.history.findings.events import Event, Located
from rnnbench.history.findings.finding import Finding
from rnnbench.history.table.lines import sorted_versions
from rnnbench.history.table.workloads import workload_words
from rnnbench.store.entries import Shape
from rnnbench.units import counted

_ACTIVITIES = {"train_time": "training", "inference_time": "inference", "compile_time": "compiling"}


def title(
    finding: Finding,
    group: Sequence[Located],
    shapes: Mapping[str, Shape],
    also: Mapping[str, tuple[str, str]],
) -> str:
    """`also` has the old and the new version of each package that changed beside the axis."""
    where = f"At commit {finding.start[:8]}"
    if finding.axis != "commit":
        others = ", ".join(f"{name} {old} to {new}" for name, (old, new) in also.items())
        where = f"From {finding.axis} {finding.previous} to {finding.start}"
        where += f" (and from {others})" * bool(others)
    elif not finding.start:
        versions = sorted_versions(one.torch for one in group if one.torch)
        span = " to ".join(dict.fromkeys(versions[:1] + versions[-1:]))
        where = f"On torch {span}" if versions else "In every run"
    elif finding.unmeasured > 0:
        where = f"Between commits {finding.previous[:8]} and {finding.start[:8]}"
    happened = _happened(group[0].event, finding.ratio)
    return f"{where}, {_subject(group, shapes)} {happened} in {counted(finding.count, 'series')}"


def _happened(event: Event, ratio: float) -> str:
    if event.before and event.after:
        return f"went from {event.before} to {event.after}"
    if event.after:
        return "fails" if str(event.after) == "error" else f"is {event.after}"
    if not ratio > 0:
        return event.kind
    factor = max(ratio, 1 / ratio)
    size = f"{abs(ratio - 1) if event.kind != 'faster' else factor - 1:.0%}"
    size = size if factor < 2 else f"{factor:,.{int(factor < 100)}f}×"
    return {
        "slower": f"got {size} slower",
        "faster": f"got {size} faster",
        "more memory": f"took {size} more memory",
        "less memory": f"took {size} less memory",
        "larger error": f"got a {size} larger rounding error",
        "smaller error": f"got a {size} smaller rounding error",
    }.get(event.kind, f"went {size} {'up' if ratio > 1 else 'down'}")


def _subject(group: Sequence[Located], shapes: Mapping[str, Shape]) -> str:
    """What the series have in common."""
    shared = {
        key: {getattr(one, key) for one in group}
        for key in ("benchmark", "cell", "variant", "workload", "metric")
    }
    one = {key: next(iter(values)) for key, values in shared.items() if len(values) == 1}
    if not group[0].metric:
        return one.get("benchmark") or counted(len(shared["benchmark"]), "benchmark")
    variants = " and ".join(sorted(shared["variant"])) if len(shared["variant"]) <= 2 else ""
    activity = "" if group[0].event.turn else _ACTIVITIES.get(one.get("metric", ""), "")
    words = " ".join(filter(None, [variants, one.get("cell"), activity])) or "several variants"
    if "workload" not in one:
        return words
    workload = workload_words(one["workload"], shapes)
    return f"{words} ({workload})" if ", " in workload else f"{words} on {workload}"
