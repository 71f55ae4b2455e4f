"""The latest run and the findings, in words."""

from collections.abc import Sequence

import pandas as pd

from rnnbench.cases.series import Filters
from rnnbench.history.findings.finding import Finding
from rnnbench.history.table.attempts import attempt_notes
from rnnbench.history.table.lines import (
    TRACK,
    lacks_reference,
    latest_of,
    series_verdicts,
    sorted_versions,
)
from rnnbench.units import counted, printable
from rnnbench.verdicts import UNKNOWN

_MOST_FINDINGS = 10
_MOST_MEMBERS = 3


def latest_run(rows: pd.DataFrame) -> pd.DataFrame:
    return rows[rows["position"] == rows["position"].max()]


def newest_verdicts(rows: pd.DataFrame) -> pd.DataFrame:
    """A row for each series on each machine and setup, with the verdict of its latest commit."""
    judged = series_verdicts(rows[~lacks_reference(rows)])
    return latest_of(judged, [*TRACK, "series"])


def verdict_counts(rows: pd.DataFrame) -> dict[str, int]:
    counts = series_verdicts(rows[~lacks_reference(rows)])["verdict"].value_counts(sort=False)
    return {str(verdict): int(count) for verdict, count in counts.items() if count}


def state_sentence(rows: pd.DataFrame) -> str:
    latest = latest_run(rows)
    first, counts = latest.iloc[0], verdict_counts(latest)
    what = {"dirty": "of uncommitted changes", "none": "of no commit"}.get(
        first["source"], f"of commit {first['commit'][:8]}"
    )
    versions = sorted_versions(latest["torch"].unique())
    torch = (
        f" on {len(versions)} torch versions"
        if len(versions) > 1
        else "".join(f" on torch {v}" for v in versions)
    )
    total = sum(counts.values())
    said = {
        "wrong": "wrong",
        "error": "failing",
        "inconclusive": "inconclusive",
        UNKNOWN: "with no verdict",
        "unsupported": "skipped",
    }
    trouble = [f"{counts[verdict]:,} {word}" for verdict, word in said.items() if verdict in counts]
    fine = "right" if versions else "measured"
    outcome = (
        f"{', '.join(trouble)} of {total:,} series" if trouble else f"all {total:,} series {fine}"
    )
    machines = latest["machine"].nunique()
    where = f"{torch} on {machines} machines" if machines > 1 else torch
    return f"The latest run, {what}{where}, has {outcome}."


def caveats(latest: pd.DataFrame, filters: Filters, problems: Sequence[str]) -> list[str]:
    """Why no finding may be no good news. `latest` has the rows of the latest run."""
    counts = verdict_counts(latest)
    unsure = counts.get(UNKNOWN, 0) + counts.get("inconclusive", 0)
    retried = latest["params"][latest["failed_attempt"].notna()].nunique()
    possible = {
        f"only {selection_words(filters)} was looked at": filters,
        "some results could not be read": problems,
        f"{counted(unsure, 'series')} could not be judged": unsure,
        f"a later attempt failed for {counted(retried, 'series')}": retried,
        "the latest run checked nothing": counts.keys() <= {"unsupported"},
    }
    return [caveat for caveat, applies in possible.items() if applies]


def selection_words(filters: Filters) -> str:
    return "; ".join(f"{name} {', '.join(wanted)}" for name, wanted in filters.items())


def findings_sentence(findings: Sequence[Finding]) -> str:
    urgent = sum(finding.needs_attention for finding in findings)
    need = f"{urgent:,} need" if urgent > 1 else f"{urgent or 'none'} needs"
    return f"{counted(len(findings), 'finding')}; {need} attention."


def _members(finding: Finding) -> list[str]:
    """Nothing for a single series that its title names in full."""
    if len(finding.members) == 1 and not finding.members[0].where:
        return []
    lines = [
        one.series
        + (f" ({one.where})" if one.where else "")
        + (f": {one.ratio:,.2f}×" if one.ratio > 0 else "")
        for one in finding.members[:_MOST_MEMBERS]
    ]
    more = len(finding.members) - len(lines)
    return lines + ([f"and {more:,} more; --table findings lists them"] if more else [])


def summary(
    rows: pd.DataFrame, findings: Sequence[Finding], filters: Filters, problems: Sequence[str]
) -> str:
    """All findings that need attention are shown, and others up to ten in all."""
    sizes = [
        counted(len(rows), "value"),
        *(counted(rows[c].nunique(), c) for c in ("commit", "machine")),
    ]
    lines = [f"{', '.join(sizes)}.", state_sentence(rows)]
    for machine, of_machine in latest_run(rows).groupby("machine", observed=True):
        counts = ", ".join(
            f"{count} {verdict}" for verdict, count in verdict_counts(of_machine).items()
        )
        lines.append(
            f"Verdicts{f' on {machine}' if rows['machine'].nunique() > 1 else ''}: {counts}."
        )
    lines += [*attempt_notes(rows), ""]
    lines.append(findings_sentence(findings) if findings else "0 findings.")
    if said := caveats(latest_run(rows), filters, problems):
        lines.append(f"But {', and '.join(said)}.")
    most = max(_MOST_FINDINGS, sum(finding.needs_attention for finding in findings))
    for finding in findings[:most]:
        marks = "".join(f" [{mark}]" for mark in finding.marks)
        lines += ["", f"{'!' if finding.needs_attention else '-'} {finding.title}{marks}"]
        notes = "; ".join(finding.notes), finding.subject, finding.reason, finding.accepted
        details = [
            *notes,
            finding.earlier,
            *_members(finding),
            "; ".join(map(str, finding.operators)),
        ]
        details += [f"$ {command}" for command in (finding.command, finding.bisect) if command]
        lines += [f"    {line}" for line in (*details, finding.command_note) if line]
    if len(findings) > most:
        lines += [
            "",
            f"{len(findings) - most:,} more: rnnbench report --table findings --csv findings.csv",
        ]
    return "\n".join(map(printable, lines))
