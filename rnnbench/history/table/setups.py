"""What was installed around the measured code, and which of these setups follow each other."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass
from itertools import combinations
from typing import Any

import numpy as np
import pandas as pd
from packaging.utils import canonicalize_name

from rnnbench.history.table.lines import numbered, sorted_versions, version_key

UNPINNED, ABSENT = "unpinned", "none"  # stand for the version of a package that has none
_OF_MACHINE = {"machine", "arch", "cpu", "num_cpu", "gpu", "os", "ram"}
_SOURCES = ["torch", "environment", "packages", "variables"]


@dataclass(frozen=True)
class Setup:
    name: str
    versions: Mapping[str, str]  # by package
    others: Mapping[str, str]  # environment variables, and the tool that installed it

    def apart_from(self, *packages: str) -> str:
        """All else that it has, in words. Setups that are alike but for `packages` agree in it."""
        facts = {**self.versions, **self.others}
        return ", ".join(f"{name} {facts[name]}" for name in sorted(facts) if name not in packages)

    def differences(self, later: "Setup") -> dict[str, tuple[str, str]]:
        ours, theirs = {**self.versions, **self.others}, {**later.versions, **later.others}
        both = {n: (ours.get(n, ABSENT), theirs.get(n, ABSENT)) for n in sorted(ours | theirs)}
        return {name: pair for name, pair in both.items() if pair[0] != pair[1]}

    def upgrades(self, later: "Setup") -> list[str]:
        """The packages that both have, at versions that differ."""
        return [
            name
            for name, pair in self.differences(later).items()
            if name in self.versions and name != "python" and not {ABSENT, UNPINNED} & {*pair}
        ]


def package_name(written: str) -> str:
    """As pip compares names. asv's matrix may put `pip+` in front."""
    return canonicalize_name("".join(written.split()).removeprefix("pip+"))


def packages_text(params: Mapping[str, Any], requirements: Mapping[str, Any]) -> str:
    """The `packages` column. For asv, an empty version is any, and null is not installed."""
    pins = {
        package_name(name): "".join(str(version).split())
        for name, version in {**requirements, **params}.items()
        if version is not None and (name in requirements or name not in _OF_MACHINE)
    }
    return " ".join(f"{name}=={pins[name]}".removesuffix("==") for name in sorted(pins))


def _setup(torch: Any, environment: str, packages: Any, variables: Any) -> Setup:
    pins = (pin.partition("==") for pin in (packages.split() if pd.notna(packages) else ()))
    versions = {name: version or UNPINNED for name, _, version in pins}
    others = {"variables": variables} if pd.notna(variables) else {}
    if pd.isna(torch):  # another project's row
        tool, named, _ = environment.partition("-py")
        return Setup(environment, versions, others | ({"installed by": tool} if named else {}))
    # rnnbench chooses the Python that suits a torch, and its runs chart together however started.
    pinned = {n: v for n, v in versions.items() if n != "python" and v != UNPINNED}
    rest = Setup("", pinned, others).apart_from("torch")
    return Setup(f"{torch}, {rest}" if rest else torch, pinned | {"torch": torch}, others)


def with_setup(rows: pd.DataFrame) -> pd.DataFrame:
    """Adds `setup`, the name of each row's `Setup`."""
    if "setup" in rows:
        return rows
    kind = numbered(rows, _SOURCES)
    examples = rows[_SOURCES].iloc[pd.Series(kind).drop_duplicates().index]
    names = pd.Categorical([_setup(*row).name for row in examples.itertuples(index=False)])
    return rows.assign(setup=names[kind])


def setups_of(rows: pd.DataFrame) -> dict[str, Setup]:
    examples = rows[_SOURCES][~rows["setup"].duplicated(keep="last").to_numpy()]
    found = [_setup(*row) for row in examples.itertuples(index=False)]
    return {setup.name: setup for setup in found}


def versions_of(rows: pd.DataFrame, package: str) -> pd.Series:
    """Each row's version of `package`."""
    known = {name: setup.versions.get(package, ABSENT) for name, setup in setups_of(rows).items()}
    return by_setup(rows, known)


def by_setup(rows: pd.DataFrame, values: Mapping[str, str]) -> pd.Series:
    """A categorical column, from a value for each setup's name."""
    setup = rows["setup"].cat
    each = pd.Categorical([values.get(name) for name in setup.categories])
    return pd.Series(each[np.asarray(setup.codes, np.intp)], rows.index)


def stored_versions(setups: Collection[Setup]) -> dict[str, list[str]]:
    """Each package's versions, oldest first, with torch in front of the other packages."""
    names = {name for setup in setups for name in setup.versions}
    return {
        name: sorted_versions(setup.versions.get(name) for setup in setups)
        for name in sorted(names, key=lambda name: (name != "torch", name))
    }


def upgrade_paths(setups: Collection[Setup]) -> list[tuple[str, list[Setup]]]:
    """Runs of setups along which one package gets newer, each with that package.

    A step changes nothing else, if any such step leads to that version. It may change more where
    none does, as where each release of a library needs its own Triton.
    """
    stored, steps = stored_versions(setups), []
    for pair in combinations(sorted(setups, key=lambda setup: setup.name), 2):
        if upgrades := pair[0].upgrades(pair[1]):
            package = max(upgrades, key=lambda name: len(stored[name]))
            old, new = sorted(pair, key=lambda setup: version_key(setup.versions[package]))
            first, last = (stored[package].index(one.versions[package]) for one in (old, new))
            steps.append((len(old.differences(new)) > 1, last - first, package, old, new))
    steps.sort(key=lambda step: (*step[:2], len(step[3].differences(step[4]))))
    reached = {(package, new.versions[package]) for mixed, _, package, _, new in steps if not mixed}
    taken: dict[tuple[str, str], tuple[str, Setup, Setup]] = {}
    for mixed, _, package, old, new in steps:
        if not (mixed and (package, new.versions[package]) in reached):
            taken.setdefault((package, new.name), (package, old, new))
    paths: list[tuple[str, list[Setup]]] = []
    for package, old, new in sorted(taken.values(), key=lambda s: version_key(s[2].versions[s[0]])):
        if open_paths := [path for name, path in paths if name == package and path[-1] is old]:
            open_paths[0].append(new)
        else:
            paths.append((package, [old, new]))
    return paths


def may_lie_between(old: str, new: str, patches: bool = True) -> bool:
    """Whether a release may, going by the numbers. Without `patches`, 2.8 follows any 2.7."""
    first, last = ([*version_key(version)[0].release, 0, 0][:3] for version in (old, new))
    if not patches and last == [first[0], first[1] + 1, 0]:
        return False
    width = max(len(version_key(version)[0].release) for version in (old, new))
    first, last = first[:width], last[:width]
    return first < last and not (first[:-1] == last[:-1] and last[-1] - first[-1] == 1)
