"""What BASE and HEAD name, and the stored rows of each."""

from pathlib import Path

import pandas as pd

from rnnbench.errors import UsageError
from rnnbench.git import resolve_commit
from rnnbench.history.table.lines import choices, sorted_versions, version_key
from rnnbench.history.table.setups import (
    ABSENT,
    UNPINNED,
    package_name,
    setups_of,
    stored_versions,
    versions_of,
)

# Any other axis is a package.
COLUMN_AXES = ("commit", "device", "machine", "environment", "variant", "dtype", "threads")
_SURELY_A_HASH = 12  # digits. No branch is named so, and asking git takes time.


def axis_of(base: str, head: str) -> str:
    """One of `COLUMN_AXES`, or a package's name as pip normalises it."""
    if (axis := _axis(base)) != _axis(head):
        raise UsageError(
            "BASE and HEAD must both be commits, both versions of one package (PACKAGE=VERSION), "
            f"or both NAME=VALUE for one of {', '.join(COLUMN_AXES[1:])}"
        )
    return axis


def _axis(side: str) -> str:
    name, separator, _ = side.partition("=")
    if not (name and separator) or resolve_commit(Path(), side):  # a branch's name may hold a =
        return "commit"
    return package_name(name)


def value_of(side: str) -> str:
    """The version in PACKAGE=VERSION, or in pip's PACKAGE==VERSION."""
    return side.partition("=")[2].removeprefix("=")


def rows_of(rows: pd.DataFrame, axis: str, side: str, folder: Path) -> pd.DataFrame:
    if axis == "commit":
        return _of_commit(rows, side, folder)
    wanted = value_of(side)
    if axis in COLUMN_AXES:
        column, stored = rows[axis].astype("string"), choices(rows, axis)
        found = [wanted] if wanted in stored else []
    else:
        packages = stored_versions(setups_of(rows).values())
        if axis not in packages:
            listed = "; ".join(
                f"{name} {', '.join(versions)}" for name, versions in packages.items()
            )
            raise UsageError(f"no results name the package {axis}; stored: {listed or 'none'}")
        column = versions_of(rows, axis)
        stored = sorted_versions(column.unique())
        found = _matching({"": UNPINNED, "null": ABSENT}.get(wanted, wanted), stored)
    if not found:
        raise UsageError(f"no results for {side}; stored: {', '.join(stored) or 'none'}")
    return rows[column.isin(found)]


def _matching(wanted: str, stored: list[str]) -> list[str]:
    """2.13.0 stands for each of its builds, such as 2.13.0+cpu, and failing that so does 2.13."""
    release = version_key(wanted)[0]
    exact = [version for version in stored if wanted in (version, version.partition("+")[0])]
    equal = [
        v for v in stored if any(release.release) and version_key(v.split("+")[0])[0] == release
    ]
    return exact or equal


def commits_named(folder: Path, base: str, head: str) -> list[str]:
    """How the hashes begin that these sides may stand for. Empty unless they are commits."""
    if axis_of(base, head) != "commit":
        return []
    return [
        start for name in (base, head) for start in (_resolved(name, folder), name.lower()) if start
    ]


def _resolved(name: str, folder: Path) -> str | None:
    return resolve_commit(Path(), name) or resolve_commit(folder, name)


def _of_commit(rows: pd.DataFrame, name: str, folder: Path) -> pd.DataFrame:
    stored = rows["commit"].unique().tolist()
    found = [c for c in stored if name and c.startswith(name.lower())]
    commit = None if found and len(name) >= _SURELY_A_HASH else _resolved(name, folder)
    found = [commit] if commit in stored and (not found or commit in found) else found
    if len(found) > 1:
        raise UsageError(f"{name} is ambiguous; it matches {', '.join(c[:12] for c in found)}")
    if not found and not commit:  # a real commit that was never measured just has no rows
        newest = ", ".join(c[:8] for c in stored[::-1][:12])
        raise UsageError(f"no results for {name}; stored: {newest or 'none'}")
    return rows[rows["commit"].isin(found)]
