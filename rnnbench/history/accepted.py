"""`rnnbench-accepted.toml`: changes and faults that are shown, but need no attention."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import asdict, dataclass, fields
from pathlib import Path
from typing import Any

import tomlkit
from packaging.specifiers import SpecifierSet
from tomlkit.exceptions import TOMLKitError
from tomlkit.items import AoT

from rnnbench.cases.series import METRICS
from rnnbench.errors import UsageError, require_choice
from rnnbench.git import ask_git, top_of
from rnnbench.history.change.kinds import ANSWER
from rnnbench.store.files import write_whole
from rnnbench.store.location import project_of
from rnnbench.units import printable
from rnnbench.verdicts import VERDICTS

FILE_NAME = "rnnbench-accepted.toml"
_NUMBERS = ("ratio", "margin", "distance", "length", "count")


@dataclass(frozen=True)
class Acceptance:
    """docs/history.md describes the keys."""

    reason: str
    series: str = ""
    metric: str = ""
    change: str = ""  # empty where a user wrote it by hand
    verdict: str = ""
    cause: str = ""
    torch: str = ""
    ratio: float = 0.0
    margin: float = 0.0
    distance: float = 0.0
    answer: str = ""
    length: int = 0
    before: str = ""
    after: str = ""
    marks: str = ""
    errors: tuple[tuple[str, float], ...] = ()
    # Files of earlier releases name a finding, as large and as widespread as it was.
    finding: str = ""
    count: int = 0


def accepted_files(results: Path) -> list[Path]:
    """Those of the current folder's project, and of the project that holds these results."""
    folders = dict.fromkeys([*_up_to_top(Path()), *_up_to_top(results)])
    return [folder / FILE_NAME for folder in folders if (folder / FILE_NAME).is_file()]


def _up_to_top(start: Path) -> list[Path]:
    start = start.resolve()
    top = top_of(start) or project_of(start) or start
    return [folder for folder in (start, *start.parents) if folder.is_relative_to(top)] or [start]


def read_accepted(results: Path, commit: str | None = None) -> list[Acceptance]:
    """With a `commit`, its own too: it need not be the one that is checked out."""
    texts = [path.read_bytes() for path in accepted_files(results)]
    for folder in _up_to_top(Path()) if commit else ():
        if text := ask_git(folder, "cat-file", "blob", f"{commit}:./{FILE_NAME}"):
            texts.append(f"{text}\n".encode())  # git's last line end is cut off
    try:
        return list(dict.fromkeys(entry for text in texts for entry in _parsed(text)))
    except (TOMLKitError, ValueError, TypeError, AttributeError) as error:
        raise UsageError(f"{FILE_NAME}: {error}") from None


def _parsed(text: bytes) -> Iterator[Acceptance]:
    content = tomlkit.parse(text.decode("utf-8-sig")).unwrap()
    for key in content:
        require_choice("table", key, ["accept"])
    return map(_acceptance, content.get("accept", []))


def _acceptance(entry: dict[str, Any]) -> Acceptance:
    errors = tuple((name, float(error)) for name, error in entry.pop("errors", {}).items())
    for key, value in entry.items():
        require_choice("key", key, [field.name for field in fields(Acceptance)])
        if key not in _NUMBERS and not isinstance(value, str):
            raise ValueError(f"{key} = {value!r}: put it in quotes")
        if key in _NUMBERS and not (isinstance(value, (int, float)) and 0 <= value < math.inf):
            raise ValueError(f"{key} = {value!r}: write a positive number, without quotes")
    given = {key for key, value in entry.items() if value}
    is_of_value = {"series", "change", "before", "after"} <= given and given & {"ratio", "answer"}
    if "reason" not in given or not (
        "finding" in given or {"series", "verdict"} <= given or is_of_value
    ):
        raise ValueError(
            "each [[accept]] needs a reason, and both series and verdict; for any other change, "
            "let `rnnbench accept` or `compare --accept` write it"
        )
    if "metric" in entry:
        require_choice("metric", entry["metric"], [*METRICS, ANSWER])
    if "verdict" in entry:
        require_choice("verdict", entry["verdict"], VERDICTS)
    if entry.get("torch", "")[:1].isdigit():
        entry = {**entry, "torch": f"=={entry['torch']}"}
    SpecifierSet(entry.get("torch", ""))
    if any(len(part) != 64 for part in entry.get("answer", "").split()):
        raise ValueError("an answer was edited; delete its entry, and accept it again")
    return Acceptance(**entry, errors=errors)


def accept(results: Path, acceptances: Sequence[Acceptance], comment: str) -> Path:
    """Adds them to the nearest file, or to a new one at the top of the project."""
    tops = filter(None, map(project_of, (Path(), results)))
    path = [*accepted_files(results), *(top / FILE_NAME for top in tops), Path(FILE_NAME)][0]
    before = path.read_text(encoding="utf-8-sig") if path.exists() else ""
    document = tomlkit.parse(before and before.rstrip() + "\n")  # tomlkit won't end the last line
    if not document.get("accept"):
        document.pop("accept", None)
        document["accept"] = tomlkit.aot()
    entries: Any = document["accept"]
    for number, acceptance in enumerate(acceptances):
        (errors := tomlkit.inline_table()).update(acceptance.errors)
        keys = asdict(acceptance) | {"errors": errors}
        entries.append({name: value for name, value in keys.items() if value})
        if isinstance(entries, AoT) and not number:  # an inline table has no room for a comment
            entries[-1].comment(printable(comment))
    write_whole(path, document.as_string().encode(errors="replace"))
    return path
