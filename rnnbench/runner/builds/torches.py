"""What a version of torch needs around it, and the torch that is at hand."""

import importlib.util
import re
from collections.abc import Sequence
from functools import cache
from importlib import metadata
from pathlib import Path

from packaging.specifiers import SpecifierSet
from packaging.version import Version

from rnnbench.errors import UsageError
from rnnbench.runner.builds import installer, releases
from rnnbench.runner.builds.build import COMPANIONS, Packages

# The newest Python for which each torch has wheels, by the first torch that allows it.
_NEWEST_PYTHON = [((2, 9), "3.99"), ((2, 5), "3.13"), ((2, 2), "3.12"), ((0, 0), "3.11")]


def release(torch: str) -> tuple[int, int]:
    found = re.fullmatch(r"(\d+)\.(\d+)(\.\d+)?[\w.+]*", torch)
    if not found:
        raise UsageError(f"{torch!r} is no torch version; write one such as 2.13.0, or latest")
    return int(found[1]), int(found[2])


def numpy_for(torch: str) -> str:
    return "numpy<2" if release(torch) < (2, 3) else "numpy"


def companions_for(torch: str) -> dict[str, str]:
    """The newest of each that can work with it. Not all of their releases say so themselves."""
    major, minor = release(torch)
    bounds = {"torchaudio": f"torchaudio<{major}.{minor + 1}"}
    if major < 3:  # 0.14 goes with torch 1.13, and 0.15 with 2.0
        bounds["torchvision"] = f"torchvision<0.{minor + (2 if major == 1 else 16)}"
    return bounds


def pythons_by_preference(torch: str, wanted: str, allowed: Sequence[str]) -> list[str]:
    """Those that the project allows and this torch should have wheels for, nearest first."""
    newest = next(python for first, python in _NEWEST_PYTHON if release(torch) >= first)

    def rank(python: str) -> tuple[bool, bool, bool, int]:
        distance = Version(python).minor - Version(wanted).minor
        return Version(python) > Version(newest), python not in allowed, distance > 0, abs(distance)

    return sorted({wanted, *installer.PYTHONS}, key=rank)


@cache
def python_with_wheel(
    torch: str, wanted: str, allowed: tuple[str, ...], index_url: str | None
) -> str:
    """The most preferred Python for which the index has this torch, on this platform."""
    # One that was named in asv.conf.json and that rnnbench doesn't list counts as allowed.
    pythons = pythons_by_preference(torch, wanted, [*allowed, *{wanted} - {*installer.PYTHONS}])
    for python in pythons:
        try:
            releases.find(f"torch=={torch}", index_url, "--no-build", "--python-version", python)
            return python
        except installer.InstallError as error:
            if not error.is_conflict:  # an environment that exists needs no index
                break
    return pythons[0]


def _at_hand(package: str = "torch") -> metadata.Distribution | None:
    return next(iter(metadata.distributions(name=package)), None)


def is_at_hand(torch: str) -> bool:
    """Whether this environment has that version, with or without its build's label."""
    at_hand = _at_hand()
    return at_hand is not None and SpecifierSet(f"=={torch}").contains(
        at_hand.version, prereleases=True
    )


def installed_torch() -> str:
    """Without the build's label, such as +cpu, which most indexes don't have."""
    if (at_hand := _at_hand()) is None:
        raise UsageError("torch is not installed here; install it, or name a version")
    return at_hand.version.partition("+")[0]


def special_build(torch: str) -> str | None:
    """The torch at hand, if it is that version and is built for a GPU of its own kind.

    The default index would put another build in its place, which may see no GPU here.
    """
    at_hand = _at_hand()
    is_special = (
        at_hand and is_at_hand(torch) and Version(at_hand.version).local not in (None, "cpu")
    )
    return at_hand.version if at_hand and is_special else None


def with_special_build(pins: Packages) -> list[str]:
    """The packages that come with it, and that no index may replace unless they are pinned."""
    others = [name for name in (*COMPANIONS, "triton") if name not in pins]
    return ["torch", *filter(importlib.util.find_spec, others)]


def lend_special_build(folder: Path) -> None:
    """The environment finds the packages at hand after its own. uv never sees or changes them."""
    at_hand, spec = _at_hand(), importlib.util.find_spec("torch")
    assert at_hand and spec and spec.origin
    homes = dict.fromkeys([Path(spec.origin).parents[1], Path(str(at_hand.locate_file("")))])
    lines = "".join(f"{home.resolve()}\n" for home in homes)
    Path(installer.search_path(folder)[0], "torch-at-hand.pth").write_text(lines)
