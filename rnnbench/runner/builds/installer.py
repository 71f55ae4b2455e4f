"""Makes virtual environments, installs into them and asks the index, with uv."""

import json
import os
import re
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from importlib import metadata
from pathlib import Path

from rnnbench.git import without_passwords

BARE = "bare.json"  # in an environment: what it held before any project came
PYTHONS = ("3.11", "3.12", "3.13", "3.14", "3.15")  # rnnbench runs in these

_PIP_SETTINGS = {"PIP_INDEX_URL": "UV_DEFAULT_INDEX", "PIP_FIND_LINKS": "UV_FIND_LINKS"}
_OTHER_SOURCES = ("UV_FIND_LINKS", "UV_INDEX", "UV_EXTRA_INDEX_URL", "UV_INDEX_URL")


class InstallError(Exception):
    """Its message has what the installer said."""

    is_conflict = False  # no versions meet all that was asked, as opposed to a failure to ask


def current_python() -> str:
    return "{}.{}".format(*sys.version_info)


def uv(*arguments: object, cwd: Path | None = None) -> str:
    program = shutil.which("uv", path=str(Path(sys.executable).parent)) or shutil.which("uv")
    if program is None:
        raise InstallError("making an environment needs uv; install it, or use the torch at hand")
    # uv doesn't read pip's settings, but who has set them means them.
    settings = {
        new: ",".join(os.environ.get(old, "").split()) for old, new in _PIP_SETTINGS.items()
    }
    environment = {name: value for name, value in settings.items() if value} | dict(os.environ)
    if links := environment.get("UV_FIND_LINKS"):  # uv may run in another folder
        absolute = (link if "://" in link else os.path.abspath(link) for link in links.split(","))
        environment["UV_FIND_LINKS"] = ",".join(absolute)
    # An index that was asked for by name is the only source.
    for name in ("PYTHONPATH", *(_OTHER_SOURCES if "--default-index" in arguments else ())):
        environment.pop(name, None)
    done = subprocess.run(
        [program, *map(str, arguments)],
        stdin=subprocess.DEVNULL,
        capture_output=True,
        text=True,
        env=environment,
        cwd=cwd,
    )
    if done.returncode:
        error = InstallError(_gist(done.stderr or done.stdout))
        error.is_conflict = bool(
            re.search("No solution found|conflicting (URL|index)", done.stderr)
        )
        raise error
    return done.stdout


def _gist(output: str) -> str:
    """A failed build ends in a traceback; the compiler's or the script's own error lies before."""
    output = without_passwords(re.sub(r"[─-▶×]", " ", output))
    causes = re.findall(r"(?<![^/\s])[^/\s]+:\d+: (?:fatal )?error: .*|\b\w+Error: .*", output)
    if causes:
        return "; ".join(dict.fromkeys(cause.strip()[:240] for cause in (causes[0], causes[-1])))
    words = " ".join(output.split())
    return words if len(words) < 500 else f"{words[:100]} … {words[-400:]}"


def create(folder: Path, python: str) -> None:
    """uv downloads a Python that the machine lacks."""
    interpreter = sys.executable if python == current_python() else python
    uv("venv", "--quiet", "--no-project", "--python", interpreter, folder)


def end_workspace(folder: Path) -> None:
    """uv looks for a workspace in the nearest project above, which would be the working tree."""
    (folder / "pyproject.toml").write_text('[project]\nname = "environment"\nversion = "0"\n')


def pip(folder: Path, verb: str, *arguments: object, cwd: Path | None = None) -> None:
    uv("pip", verb, "--quiet", "--python", folder.absolute() / "bin/python", *arguments, cwd=cwd)


def install_anew(folder: Path, project: Path, *options: str) -> None:
    """Without its dependencies. All commits lie at one path, and may have one version."""
    end_workspace(folder)
    pip(folder, "install", "--no-deps", "--force-reinstall", *options, project)


def search_path(folder: Path) -> list[str]:
    return list(map(str, folder.glob("lib/*/site-packages")))


def installed(folder: Path) -> list[metadata.Distribution]:
    return list(metadata.distributions(path=search_path(folder)))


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


@contextmanager
def in_files(**lists: Sequence[str]) -> Iterator[list[str]]:
    """uv's options, such as `--overrides`, each with a file of those lines."""
    with tempfile.TemporaryDirectory() as scratch:
        options = []
        for option, lines in lists.items():
            if lines:
                (file := Path(scratch, f"{option}.txt")).write_text("\n".join(lines))
                options += [f"--{option}", file.as_uri()]  # uv splits a path at spaces
        yield options


def pinned(pins: Mapping[str, str]) -> list[str]:
    return [f"{name}=={version}" if version else name for name, version in pins.items()]
