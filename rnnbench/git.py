"""Questions to git, which may be absent."""

import os
import re
import subprocess
from pathlib import Path

# They name no repository, and may hold credentials. git keeps them too, on entering a submodule.
_SETTINGS = ("GIT_CONFIG_PARAMETERS", "GIT_CONFIG_COUNT")


def ask_git(folder: Path, *arguments: str, text_in: str = "") -> str | None:
    """What git prints, or None where it is missing or fails. It leaves git's index alone."""
    try:
        done = subprocess.run(
            ["git", "-C", str(folder), *arguments],
            capture_output=True,
            input=text_in.encode(),
            env={**os.environ, "GIT_OPTIONAL_LOCKS": "0"},
        )
    except OSError:
        return None
    return done.stdout.decode(errors="replace").rstrip("\n") if done.returncode == 0 else None


def forget_repository_variables() -> None:
    """From now on, each git that this process starts finds its repository by its folder.

    git gives its hooks variables such as GIT_DIR. With those, a `checkout -f` or `clean -fdx` that
    is meant for a scratch clone would act on the user's own repository.
    """
    for name in (ask_git(Path(), "rev-parse", "--local-env-vars") or "").split():
        if name not in _SETTINGS:
            os.environ.pop(name, None)


def resolve_commit(folder: Path, name: str) -> str | None:
    return ask_git(folder, "rev-parse", "--verify", "-q", "--end-of-options", f"{name}^{{commit}}")


def commit_url(folder: Path) -> str:
    """The web address that shows a commit of `origin` once its hash is appended, or ""."""
    remote = ask_git(folder, "remote", "get-url", "origin") or ""
    found = re.fullmatch(
        r"(?:https://(?:[^/]*@)?|git@)([\w.-]+)[:/]([\w./-]+?)(?:\.git)?/?", remote
    )
    return f"https://{found[1]}/{found[2]}/commit/" if found else ""
