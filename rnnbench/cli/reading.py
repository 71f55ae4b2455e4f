"""The commands that read stored results."""

import sys
from argparse import Namespace
from collections.abc import Iterable
from contextlib import suppress
from importlib import resources
from pathlib import Path

import pandas as pd
from tqdm import tqdm

from rnnbench.cases.series import Filters
from rnnbench.cli.arguments import MEASURING, case_options, filters_of
from rnnbench.errors import UsageError
from rnnbench.git import resolve_commit
from rnnbench.history import accepted
from rnnbench.history.accepting import accept_changes, excuses_for, with_accepted
from rnnbench.history.compare import wording
from rnnbench.history.compare.compare import compare_stored
from rnnbench.history.compare.comparison import Comparison
from rnnbench.history.compare.sides import commits_named, rows_of
from rnnbench.history.findings.find import find_findings
from rnnbench.history.findings.finding import Finding, findings_table
from rnnbench.history.summary import summary
from rnnbench.history.table import export
from rnnbench.history.table.lines import filtered
from rnnbench.history.table.load import read_folder, result_paths
from rnnbench.store import merge as merging
from rnnbench.store.files import write_whole
from rnnbench.store.location import results_folder, results_to_read
from rnnbench.units import counted, printable

_FILES_READ_WHOLE = 200


def _folder(arguments: Namespace) -> Path:
    if getattr(arguments, "example", False):
        return Path(str(resources.files("rnnbench.dashboard") / "example"))
    return results_to_read(getattr(arguments, "folder", None) or arguments.results)


def _tell(problems: Iterable[str]) -> None:
    for problem in problems:
        print(f"rnnbench: {printable(problem)}", file=sys.stderr)


def _load(folder: Path) -> tuple[pd.DataFrame, list[str]]:
    rows, problems = read_folder(folder)
    _tell(problems)
    if rows.empty:
        raise UsageError(f"there are no results in {folder}; `rnnbench run` measures some")
    return rows, problems


def _load_sides(folder: Path, base: str, head: str, filters: Filters) -> pd.DataFrame:
    """In a long history two commits' own files serve, unless noise must be told from others."""
    commits = commits_named(folder, base, head)
    if commits and len(result_paths(folder)) > _FILES_READ_WHOLE:
        rows, problems = read_folder(folder, commits)
        with suppress(UsageError):  # all of the results give the better message
            chosen = filtered(rows, filters)
            found = all(len(rows_of(chosen, "commit", name, folder)) for name in (base, head))
            if found and chosen["metric"].notna().all():
                _tell(problems)
                return chosen
    return filtered(_load(folder)[0], filters)


def _findings(folder: Path, rows: pd.DataFrame) -> list[Finding]:
    known = accepted.read_accepted(folder)
    with tqdm(total=100, desc="findings", unit="%", delay=1, leave=False) as bar:
        return find_findings(
            folder, rows, known, lambda share: bar.update(int(100 * share) - bar.n)
        )


def report(arguments: Namespace) -> int:
    folder, filters = _folder(arguments), filters_of(arguments)
    everything, problems = _load(folder)
    rows = filtered(everything, filters)
    name = arguments.table or ("rows" if arguments.csv else None)
    if name == "findings" or arguments.html or not name:
        findings = _findings(folder, rows)
    if arguments.html:
        from rnnbench.dashboard.static import offline_page

        page = offline_page(folder, rows, findings, filters, problems)
        _write(arguments.html, page.encode(), "the overview")
    if name:
        table = findings_table(findings) if name == "findings" else rows
        if name == "wide":  # ratios need their baseline, also where the filters leave it out
            table = export.wide_table(filtered(everything, {**filters, "variant": []}))
            table = (
                table[table["variant"].isin(filters["variant"])] if "variant" in filters else table
            )
        _write(arguments.csv or Path("-"), export.to_csv(table), counted(len(table), "row"))
    elif not arguments.html:
        print(summary(rows, findings, filters, problems))
    return 0


def _write(path: Path, content: bytes, what: str) -> None:
    if str(path) == "-":
        sys.stdout.buffer.write(content.removeprefix(b"\xef\xbb\xbf"))
        return
    if path.exists() and not path.is_file():  # a pipe or a device can't be replaced
        path.write_bytes(content)
    else:
        write_whole(path, content)
    print(f"Wrote {what} to {path}", file=sys.stderr)


def compare(arguments: Namespace) -> int:
    if arguments.accept is not None and not arguments.accept.strip():
        raise UsageError("give --accept a reason")
    if arguments.measure:
        from rnnbench.cli import measuring

        if arguments.example or arguments.benchmark:
            raise UsageError("--example and --benchmark choose stored results; drop --measure")
        measuring.enter_project(arguments)
    elif any(getattr(arguments, name) for name in MEASURING) or case_options(arguments):
        raise UsageError(f"{', '.join(MEASURING.values())} and a shape go with --measure")
    folder = results_folder(arguments.results) if arguments.measure else _folder(arguments)
    known = accepted.read_accepted(folder, resolve_commit(Path(), arguments.head))
    if arguments.measure:
        comparison = measuring.compare_measured(arguments, known)
    else:
        rows = _load_sides(folder, arguments.base, arguments.head, filters_of(arguments))
        rows = rows[rows["machine"] == arguments.machine] if arguments.machine else rows
        rows = rows[rows["threads"].isin(arguments.threads)] if arguments.threads else rows
        found = compare_stored(folder, rows, arguments.base, arguments.head, arguments.threshold)
        comparison = with_accepted(found, folder, known)
    if arguments.accept:
        comparison = _accept_failures(comparison, folder, known, arguments.accept)
    if arguments.json:
        print(wording.comparison_json(comparison))
    else:
        print(wording.comparison_text(comparison, arguments.markdown))
    return comparison.exit_status


def _accept_failures(
    comparison: Comparison, folder: Path, known: list[accepted.Acceptance], reason: str
) -> Comparison:
    if not (changes := [row.change for row in comparison.rows if row.fails]):
        _tell(["there is no change to accept"])
        return comparison
    excuses, comment = excuses_for(folder, known), wording.conclusion(comparison)
    path, added = accept_changes(folder, excuses, changes, reason, comment)
    print(f"Accepted {counted(len(added), 'change')} in {path}; commit it.", file=sys.stderr)
    return with_accepted(comparison, folder, [*known, *added])


def accept(arguments: Namespace) -> int:
    rows, _ = _load(folder := _folder(arguments))
    found = next((one for one in _findings(folder, rows) if one.id == arguments.finding), None)
    if not found or not arguments.reason.strip():
        raise UsageError("give a reason, and the id of a finding as `rnnbench report` prints it")
    if found.accepted or not found.changes:
        print(f"Nothing is to be accepted: {printable(found.title)}")
        return 0
    excuses = excuses_for(folder, accepted.read_accepted(folder), rows)
    path, _ = accept_changes(folder, excuses, found.changes, arguments.reason, found.title)
    print(f"Accepted in {path}: {printable(found.title)}")
    return 0


def merge(arguments: Namespace) -> int:
    merged = merging.merge(arguments.folders, arguments.into)
    _tell(merged.problems)
    print(f"{counted(merged.changed, 'file')} added to or updated in {arguments.into}.")
    return int(bool(merged.problems))


def dashboard(arguments: Namespace) -> int:
    from rnnbench.dashboard.server import serve

    folder = _folder(arguments)
    if not folder.is_dir():
        raise UsageError(
            f"there is no results folder {folder}; use `rnnbench run` first, or --example"
        )
    if not result_paths(folder):
        print(
            f"rnnbench: no results in {folder} yet; `rnnbench run` measures some", file=sys.stderr
        )
    serve(folder, arguments.host, arguments.port)
    return 0
