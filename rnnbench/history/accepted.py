"""`rnnbench-accepted.toml`: findings and known faults that are shown, but need no attention."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass, fields
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Any

import tomlkit
from packaging.specifiers import SpecifierSet
from tomlkit.exceptions import TOMLKitError
from tomlkit.items import AoT

from rnnbench.errors import UsageError, require_choice
from rnnbench.history.table.lines import State
from rnnbench.store.files import write_whole
from rnnbench.units import printable
from rnnbench.verdicts import VERDICTS

FILE_NAME = "rnnbench-accepted.toml"
_SLACK = 1.05  # a level's estimate moves a little as results are added


@dataclass(frozen=True)
class Acceptance:
    reason: str
    # Either one finding, as large and as widespread as it was…
    finding: str = ""
    ratio: float = 0.0
    count: int = 0
    # …or a known fault.
    series: str = ""  # a pattern, such as */exported/dropout-1/*
    torch: str = ""  # such as >=2.1,<2.17
    verdict: str = ""
    cause: str = ""


def read_accepted(folder: Path) -> list[Acceptance]:
    path = folder / FILE_NAME
    if not path.exists():
        return []
    try:
        content = tomlkit.parse(path.read_text(encoding="utf-8-sig")).unwrap()
        for key in content:
            require_choice("table", key, ["accept"])
        return [_acceptance(entry) for entry in content.get("accept", [])]
    except (TOMLKitError, ValueError, TypeError, AttributeError) as error:
        raise UsageError(f"{FILE_NAME}: {error}") from None


def _acceptance(entry: dict[str, Any]) -> Acceptance:
    for key, value in entry.items():
        require_choice("key", key, [field.name for field in fields(Acceptance)])
        if isinstance(value, str) == (key in ("ratio", "count")):
            raise ValueError(f"{key} = {value!r}: only ratio and count are numbers; quote the rest")
    if not entry.get("reason") or not (
        entry.get("finding") or {"series", "verdict"} <= entry.keys()
    ):
        raise ValueError("each [[accept]] needs a reason, and a finding or both series and verdict")
    if "verdict" in entry:
        require_choice("verdict", entry["verdict"], VERDICTS)
    if entry.get("torch", "")[:1].isdigit():
        entry = {**entry, "torch": f"=={entry['torch']}"}
    SpecifierSet(entry.get("torch", ""))
    return Acceptance(**entry)


def known_fault(accepted: Sequence[Acceptance], series: str, torch: object, state: State) -> str:
    """The reason for which this fault is accepted, or ""."""
    for entry in accepted:
        if entry.series and fnmatchcase(series, entry.series) and entry.verdict == state.verdict:
            version = not entry.torch or SpecifierSet(entry.torch).contains(str(torch), True)
            if version and (not entry.cause or state.may_be_stored_as(entry.cause)):
                return entry.reason
    return ""


def accepted_finding(accepted: Sequence[Acceptance], finding: str, ratio: float, count: int) -> str:
    """The reason for which it is accepted, or "" if it isn't, or has grown since."""
    for entry in accepted:
        grown = bool(entry.ratio) and max(ratio, 1 / ratio) > _SLACK * max(
            entry.ratio, 1 / entry.ratio
        )
        if entry.finding == finding and not grown and count <= (entry.count or count):
            return entry.reason
    return ""


def accept(folder: Path, acceptance: Acceptance, comment: str) -> None:
    entry = {name: value for name, value in asdict(acceptance).items() if value}
    path = folder / FILE_NAME
    before = path.read_text(encoding="utf-8-sig") if path.exists() else ""
    document = tomlkit.parse(before and before.rstrip() + "\n")  # tomlkit won't end the last line
    if not document.get("accept"):
        document.pop("accept", None)
        document["accept"] = tomlkit.aot()
    entries: Any = document["accept"]
    entries.append(entry)
    if isinstance(entries, AoT):  # an inline table has no room for a comment
        entries[-1].comment(printable(comment))
    write_whole(path, document.as_string().encode())
