"""A comparison in words, for a terminal and for Markdown, and as JSON."""

import json
import math
import re
import statistics
from collections import Counter, defaultdict
from collections.abc import Sequence

from tabulate import tabulate

from rnnbench.cases.series import ROUND_METRICS
from rnnbench.history.change.kinds import ANSWER
from rnnbench.history.compare.comparison import (
    Comparison,
    Gap,
    Place,
    StillWrong,
    ValuePair,
    VerdictChange,
)
from rnnbench.history.table.workloads import series_words
from rnnbench.units import counted, inert_markdown, printable, readable

STILL_WRONG = "Wrong on HEAD, and wrong or absent on BASE"
_MOST_ROWS = 40


def conclusion(comparison: Comparison) -> str:
    rows, gaps = comparison.rows, len(comparison.not_compared)
    regressions = sum(row.regression for row in rows)
    verdict = counted(regressions, "regression") if regressions else "no regression"
    said = f"{verdict} in {counted(len(rows), 'comparison')}" if rows else "nothing was compared"
    if accepted := sum(bool(row.accepted) for row in rows):
        said += f"; {accepted:,} accepted"
    if unclear := sum(row.fails and not row.regression for row in rows):
        said += f"; {unclear:,} unclear"
    if rows and comparison.mostly_edited:
        said += "; the benchmarks were edited, and most could not be compared"
    if comparison.is_damaged:
        said += "; some results could not be read, and a fault may hide in them"
    sides = comparison.base, comparison.head
    base, head = (side[:8] if re.fullmatch(r"[0-9a-f]{12,}", side) else side for side in sides)
    if comparison.still_wrong:
        wrong = counted(len(comparison.still_wrong), "series")
        said += f"; {wrong} wrong on HEAD, and wrong or absent on BASE"
    return f"{base} → {head}: {said}{f'; {gaps:,} not compared' if gaps else ''}."


def sensitivity(comparison: Comparison) -> str:
    times = [value for value in comparison.values if value.unit == "seconds"]
    times = [value for value in times if value.metric != "compile_time"] or times
    if not (margins := [max(value.margin, value.threshold) for value in times]):
        return "No times were compared."
    typical, worst = statistics.median(margins), max(margins)
    said = (
        f"The smallest slowdown that could be seen is {typical:.0%} in the typical "
        f"series, and {worst:.0%} in the noisiest."
    )
    if unpaired := sum(map(is_unpaired, times)):
        said += f" Unpaired, so the machine may be the cause: {counted(unpaired, 'time')}."
    return said


def answer_lines(comparison: Comparison) -> list[str]:
    """How far the two sides' outputs and gradients are apart, over all series."""
    lines = []
    for has_moved, how in ((True, "by more than rounding"), (False, "by no more than rounding")):
        if answers := [one for one in comparison.answers if (one.outcome != "same") == has_moved]:
            far = max(answers, key=lambda one: one.head)
            size = f"{'at most ' if answers[1:] else ''}{far.head:.2g}"
            where = place_words(comparison, far.place)
            said = f"differ {how}, {size} of their size ({where})"
            said = said if far.head else "are the very same"
            lines.append(f"The answers of {counted(len(answers), 'series')} {said}.")
    by_reason = defaultdict(list)
    for place, why in comparison.unanswered.items():
        by_reason[why].append(place_words(comparison, place))
    for why, (first, *rest) in by_reason.items():
        more = f" and {len(rest):,} more" if rest else ""
        lines.append(f"The answers of {first}{more} can't be compared: {why.rstrip('.')}.")
    return lines


def ratio_words(value: ValuePair) -> str:
    """Empty where there is none."""
    margin = f" ± {value.margin:.0%}" if value.margin else ""
    return f"{value.ratio:,.2f}×{margin}" if math.isfinite(value.ratio) else ""


def value_words(value: ValuePair) -> list[str]:
    """For the columns of BASE and HEAD."""
    if value.metric == ANSWER:
        return ["", f"{value.head:.2g} apart"]
    return [readable(number, value.unit) for number in (value.base, value.head)]


def is_unpaired(value: ValuePair) -> bool:
    return value.metric in ROUND_METRICS and not value.paired


def outcome_words(value: ValuePair) -> str:
    return f"{value.outcome}, unpaired" if is_unpaired(value) else value.outcome


def place_words(comparison: Comparison, place: Place | StillWrong) -> str:
    return series_words(place.series, comparison.shapes) + (
        f" ({place.where})" if place.where else ""
    )


def other_differences(comparison: Comparison) -> list[str]:
    """A sentence for each way in which the sides differ in more than was asked for."""
    counts = Counter(row.place.also for row in comparison.rows if row.place.also)
    return [
        f"Also changed, in {counted(count, 'comparison')}: {also}. Either may be the cause."
        for also, count in counts.most_common(_MOST_ROWS)
    ]


def gap_groups(comparison: Comparison) -> dict[str, list[Gap]]:
    """By where and why, in words."""
    groups = defaultdict(list)
    for gap in comparison.not_compared:
        groups[f"{f' ({gap.where})' if gap.where else ''}: {gap.why}"].append(gap)
    return groups


def gap_line(comparison: Comparison, ending: str, gaps: Sequence[Gap]) -> str:
    """It counts values, as the conclusion does."""
    first, *rest = dict.fromkeys(gap.series for gap in gaps)
    more = f" and {len(rest):,} more series" if rest else ""
    return (
        f"{counted(len(gaps), 'value')} of {series_words(first, comparison.shapes)}{more}{ending}"
    )


def still_wrong_words(fault: StillWrong) -> str:
    return "on both sides" if fault.on_base_too else "on HEAD, and BASE lacks it"


def measured_words(value: ValuePair) -> str:
    """Empty unless the times that are shown are not the measured ones."""
    measured = [readable(number, value.unit) for number in value.measured or ()]
    return f"measured {' → '.join(measured)}" if measured and measured != value_words(value) else ""


def comparison_text(comparison: Comparison, markdown: bool = False) -> str:
    clean = inert_markdown if markdown else printable
    few = comparison.measured and len(comparison.rows) <= _MOST_ROWS
    table = [
        [
            "REGRESSION" if row.regression else "",
            *map(clean, [place_words(comparison, row.place), *_cells(row)]),
        ]
        for row in comparison.rows
        if isinstance(row, VerdictChange)
        or row.outcome != "same"
        or (few and (row.unit == "seconds" or row.metric == ANSWER))
    ]
    parts = [f"**{clean(conclusion(comparison))}**" if markdown else clean(conclusion(comparison))]
    parts += map(clean, other_differences(comparison))
    if table:
        headers = ["", "series", "metric", "base", "head", "ratio", "change"]
        parts.append(
            tabulate(table, headers, "github" if markdown else "simple", disable_numparse=True)
        )
    details = dict.fromkeys(
        f"{_named(comparison, row)}: {line}" for row in comparison.rows for line in row.details
    )
    lists = {
        "Details": [*details, *comparison.notes],
        "Operators that changed most": [
            f"{_named(comparison, value)}: {'; '.join(map(str, value.operators))}"
            for value in comparison.values
            if value.operators
        ],
        STILL_WRONG: [
            f"{place_words(comparison, fault)}: {fault.state} {still_wrong_words(fault)}"
            for fault in comparison.still_wrong
        ],
        "Could not be read": list(comparison.unread),
        "Not compared": [gap_line(comparison, *group) for group in gap_groups(comparison).items()],
    }
    for heading, lines in lists.items():
        if (more := len(lines) - _MOST_ROWS) > 0:
            lines[_MOST_ROWS:] = [f"… and {more:,} more; --json lists them"]
        if lines:
            parts.append("\n".join([f"{heading}:", *(f"- {clean(line)}" for line in lines)]))
    closing = [*map(clean, answer_lines(comparison)), sensitivity(comparison)]
    return "\n\n".join([*parts, "\n".join(closing)])


def _named(comparison: Comparison, row: VerdictChange | ValuePair) -> str:
    metric = row.metric if isinstance(row, ValuePair) else ""
    return f"{place_words(comparison, row.place)} {metric}".strip()


def _cells(row: VerdictChange | ValuePair) -> list[str]:
    marks = ", accepted" if row.accepted else ", unclear" if row.way == "unclear" else ""
    marks += f" (also {row.place.also})" if row.place.also else ""
    if isinstance(row, VerdictChange):
        return ["verdict", "", "", "", row.outcome + marks]
    marks += f" ({said})" if (said := measured_words(row)) else ""
    return [row.metric, *value_words(row), ratio_words(row), outcome_words(row) + marks]


def comparison_json(comparison: Comparison) -> str:
    content = {
        "base": comparison.base,
        "head": comparison.head,
        "exit_status": comparison.exit_status,
        "threshold": comparison.threshold,
        "summary": f"{conclusion(comparison)} {sensitivity(comparison)}",
        "comparisons": [_members(row) for row in comparison.rows],
        "not_compared": [
            {"series": gap.series, "metric": gap.metric, "where": gap.where, "why": gap.why}
            for gap in comparison.not_compared
        ],
        "unread": list(comparison.unread),
        "still_wrong": [
            {"series": one.series, "where": one.where, "cause": one.state.cause or None}
            | {"on_base_too": one.on_base_too}
            for one in comparison.still_wrong
        ],
        "notes": [*other_differences(comparison), *comparison.notes, *answer_lines(comparison)],
    }
    return json.dumps(content, allow_nan=False, indent=1)


def _members(row: VerdictChange | ValuePair) -> dict[str, object]:
    place, details = row.place, row.details + ([f"also {row.place.also}"] if row.place.also else [])
    metric, unit, numbers = "verdict", "", [math.nan] * 4
    if isinstance(row, ValuePair):
        metric, unit, numbers = row.metric, row.unit, [row.base, row.head, row.ratio, row.margin]
    finite = (number if math.isfinite(number) else None for number in numbers)
    return {
        "series": place.series,
        "metric": metric,
        "machine": place.machine,
        "where": place.where,
        "unit": unit,
        **dict(zip(("base", "head", "ratio", "margin"), finite)),
        **({"distance": numbers[1]} if metric == ANSWER else {}),
        "measured": row.measured if isinstance(row, ValuePair) else None,
        "outcome": row.outcome,
        "regression": row.regression,
        "detail": "; ".join(details),
        "paired": isinstance(row, ValuePair) and row.paired,
        "operators": [
            {name: None if value != value else value for name, value in one._asdict().items()}
            for one in (row.operators if isinstance(row, ValuePair) else ())
        ],
    }
