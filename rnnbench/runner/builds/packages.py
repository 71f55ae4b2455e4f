"""The packages that a run puts beside torch: `--with`, and asv's matrix."""

import itertools
from collections.abc import Sequence

from asv.config import Config
from packaging.utils import InvalidName, canonicalize_name
from packaging.version import InvalidVersion, Version

from rnnbench.errors import UsageError
from rnnbench.runner.builds import torches
from rnnbench.runner.builds.build import Packages

_TAKEN = ("python", "machine", "arch", "cpu", "num-cpu", "os", "ram", "rnnbench")  # in asv's files


def pin(text: str) -> tuple[str, str]:
    name, _, version = (part.strip() for part in text.partition("=="))
    try:
        name = canonicalize_name(name, validate=True)
        version = version if version == "latest" else str(Version(version))
    except (InvalidName, InvalidVersion):
        raise UsageError(
            f"write PACKAGE==VERSION, such as triton==3.7.1 or triton==latest; got {text!r}"
        ) from None
    if name in _TAKEN:
        raise UsageError(f"{name} is no package whose version a run can choose")
    return name, version


def combinations(of_torch: Sequence[str], pins: Sequence[str]) -> list[Packages]:
    """Every version of each package, with every version of each other one."""
    versions: dict[str, list[str]] = {}
    for name, version in [*(("torch", torch) for torch in of_torch), *map(pin, pins)]:
        if name == "torch" and version != "latest":
            torches.release(version)
        versions.setdefault(name, []).append(version)
    product = itertools.product(*map(dict.fromkeys, versions.values()))
    return [dict(zip(versions, chosen)) for chosen in product]


def one_of_each(pins: Sequence[str]) -> Packages:
    packages, *others = combinations([], pins)
    if others:
        raise UsageError("both sides get each --with, so give one version of each other package")
    return packages


def first_in_matrix(conf: Config) -> Packages:
    """The first version of each package. An empty one stands for any, and torch needs one."""
    listed = conf.matrix.get("req", conf.matrix)
    first = {}
    for name, entry in listed.items():
        versions = [
            v for v in (entry or [""] if isinstance(entry, list) else [entry]) if v is not None
        ]
        if versions and name not in ("env", "env_nobuild"):
            first[name.removeprefix("pip+")] = next(filter(None, versions), "")
    # Another kind of environment may list what only conda has.
    others = first if conf.environment_type == "rnnbench" else {}
    return {**others, "torch": first.get("torch") or torches.installed_torch()}


def in_words(packages: Packages) -> str:
    listed = ", ".join(f"{name} {version}".strip() for name, version in packages.items())
    return listed or "the installed torch"
