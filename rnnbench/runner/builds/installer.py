"""Makes virtual environments and installs into them, with uv."""

import json
import os
import re
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Mapping, Sequence
from functools import cache
from importlib import metadata
from pathlib import Path

from packaging.specifiers import SpecifierSet

from rnnbench.errors import UsageError

BARE = "bare.json"  # in an environment: what it held before any project came

# The newest Python for which each torch has wheels, by the first torch that allows it.
_NEWEST_PYTHON = [((2, 9), None), ((2, 5), (3, 13)), ((2, 2), (3, 12)), ((0, 0), (3, 11))]
_PIP_SETTINGS = {"PIP_INDEX_URL": "UV_DEFAULT_INDEX", "PIP_FIND_LINKS": "UV_FIND_LINKS"}
_OTHER_SOURCES = ("UV_FIND_LINKS", "UV_INDEX", "UV_EXTRA_INDEX_URL", "UV_INDEX_URL")
_PYTHONS = ("3.15", "3.14", "3.13", "3.12", "3.11")


class InstallError(Exception):
    """Its message has what the installer said."""


def release(torch: str) -> tuple[int, int]:
    found = re.fullmatch(r"(\d+)\.(\d+)(\.\d+)?[\w.+]*", torch)
    if not found:
        raise UsageError(f"{torch!r} is no torch version; write one such as 2.13.0, or latest")
    return int(found[1]), int(found[2])


def python_for(torch: str, wanted: str) -> str:
    newest = next(python for first, python in _NEWEST_PYTHON if release(torch) >= first)
    too_new = newest and tuple(map(int, wanted.split(".")[:2])) > newest
    return "{}.{}".format(*newest) if newest and too_new else wanted


@cache
def python_with_wheel(torch: str, wanted: str, index_url: str | None) -> str:
    """`wanted` or the nearest Python for which the index has this torch, on this platform."""
    guess = python_for(torch, wanted)
    older = [python for python in _PYTHONS if release(python) < release(guess)]
    for python in dict.fromkeys([guess, *older, *reversed(_PYTHONS)]):
        try:
            _find(f"torch=={torch}", index_url, "--no-build", "--python-version", python)
            return python
        except InstallError as error:
            if "No solution found" not in str(error):  # an environment that exists needs no index
                break
    return guess


def is_at_hand(torch: str) -> bool:
    """Whether this environment has that version, with or without its build's label."""
    versions = [found.version for found in metadata.distributions(name="torch")][:1]
    return any(SpecifierSet(f"=={torch}").contains(own, prereleases=True) for own in versions)


def numpy_for(torch: str) -> str:
    return "numpy<2" if release(torch) < (2, 3) else "numpy"


def current_python() -> str:
    return "{}.{}".format(*sys.version_info)


def installed_torch() -> str:
    """Without the build's label, such as +cpu, which most indexes don't have."""
    try:
        return metadata.version("torch").partition("+")[0]
    except metadata.PackageNotFoundError:
        raise UsageError("torch is not installed here; install it, or name a version") from None


def _uv(*arguments: object, text_in: str = "", cwd: Path | None = None) -> str:
    uv = shutil.which("uv", path=str(Path(sys.executable).parent)) or shutil.which("uv")
    if uv is None:
        raise InstallError("making an environment needs uv; install it, or use the torch at hand")
    # uv doesn't read pip's settings, but who has set them means them.
    settings = {
        new: ",".join(os.environ.get(old, "").split()) for old, new in _PIP_SETTINGS.items()
    }
    environment = {name: value for name, value in settings.items() if value} | dict(os.environ)
    # An index that was asked for by name is the only source.
    for name in ("PYTHONPATH", *_OTHER_SOURCES * ("--default-index" in arguments)):
        environment.pop(name, None)
    done = subprocess.run(
        [uv, *map(str, arguments)],
        input=text_in,
        capture_output=True,
        text=True,
        env=environment,
        cwd=cwd,
    )
    if done.returncode:
        raise InstallError(_gist(done.stderr or done.stdout))
    return done.stdout


def _gist(output: str) -> str:
    """A failed build ends in a traceback; the compiler's or the script's own error lies before."""
    output = re.sub(r"//[^/@\s]+@", "//***@", re.sub(r"[─-▶×]", " ", output))
    causes = re.findall(r"(?<![^/\s])[^/\s]+:\d+: (?:fatal )?error: .*|\b\w+Error: .*", output)
    if causes:
        return "; ".join(dict.fromkeys(cause.strip()[:240] for cause in (causes[0], causes[-1])))
    words = " ".join(output.split())
    return words if len(words) < 500 else f"{words[:100]} … {words[-400:]}"


def create(folder: Path, python: str) -> None:
    interpreter = sys.executable if python == current_python() else f"python{python}"
    _uv("venv", "--quiet", "--no-project", "--python", interpreter, folder)


def pip(folder: Path, verb: str, *arguments: object, cwd: Path | None = None) -> None:
    _uv("pip", verb, "--quiet", "--python", folder.absolute() / "bin/python", *arguments, cwd=cwd)


def install_anew(folder: Path, project: Path, *options: str) -> None:
    """Without its dependencies. All commits lie at one path, and may have one version."""
    # uv looks for a workspace in the nearest project above, which would be the working tree.
    (folder / "pyproject.toml").write_text('[project]\nname = "environment"\nversion = "0"\n')
    pip(folder, "install", "--no-deps", "--force-reinstall", *options, project)


def installed(folder: Path) -> list[metadata.Distribution]:
    return list(metadata.distributions(path=list(map(str, folder.glob("lib/*/site-packages")))))


def note_bare(folder: Path) -> None:
    (folder / BARE).write_text(json.dumps({d.name: d.version for d in installed(folder)}))


def make_bare(folder: Path) -> None:
    """Take out what a project brought, and put back what it replaced."""
    bare = json.loads((folder / BARE).read_bytes())
    present = {d.name: d.version for d in installed(folder)}
    if extra := present.keys() - bare.keys():
        pip(folder, "uninstall", *extra)
    if moved := [f"{name}=={bare[name]}" for name in bare if present.get(name) != bare[name]]:
        pip(folder, "install", "--no-deps", *moved)


def install_pinned(
    python: Path, pins: Mapping[str, str], *options: object, without: Sequence[str] = ()
) -> None:
    """Each at its version, whatever another asks of it: a CUDA build of torch pins a Triton."""
    wanted = [f"{name}=={version}" if version else name for name, version in pins.items()]
    held = [*wanted, *(f"{name}; sys_platform == 'never'" for name in without)]
    with tempfile.TemporaryDirectory() as scratch:
        (overrides := Path(scratch, "overrides.txt")).write_text("\n".join(held))
        # As a URL, because uv splits this option's value at spaces.
        holding = ["--override", overrides.as_uri()]
        _uv("pip", "install", "--quiet", "--python", python, *holding, *options, *wanted)


def newest(package: str, index_url: str | None) -> str:
    return _find(package, index_url)


def _find(requirement: str, index_url: str | None, *options: str) -> str:
    index = ["--default-index", index_url] if index_url else []
    command = ["pip", "compile", "--no-deps", "--python", sys.executable]
    listing = _uv(*command, *index, *options, "-", text_in=requirement)
    return str(re.findall(r"^[\w.-]+==(\S+)", listing, re.MULTILINE)[0])
