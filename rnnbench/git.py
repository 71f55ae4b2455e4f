"""Questions to git, which may be absent. None of them writes to a repository."""

import os
import re
import subprocess
from collections.abc import Mapping
from pathlib import Path

from rnnbench.errors import UsageError

# They name no repository, and may hold credentials. git keeps them too, on entering a submodule.
_SETTINGS = ("GIT_CONFIG_PARAMETERS", "GIT_CONFIG_COUNT")
# Without these, git refreshes its index when it likes, and a partial clone fetches what it lacks.
_ONLY_READING = {"GIT_OPTIONAL_LOCKS": "0", "GIT_NO_LAZY_FETCH": "1"}


class GitError(UsageError):
    """Its message has what git said."""


def run_git(
    folder: Path, *arguments: str, text_in: str = "", variables: Mapping[str, str] | None = None
) -> str:
    """What git prints. Only with a scratch repository's `variables` may it write."""
    try:
        done = subprocess.run(
            ["git", "-C", str(folder), *arguments],
            capture_output=True,
            input=os.fsencode(text_in),
            env={**os.environ, **(_ONLY_READING if variables is None else variables)},
        )
    except OSError as error:
        raise GitError(f"can't run git: {error}") from None
    if done.returncode:
        said = " ".join(done.stderr.decode(errors="replace").split())
        raise GitError(f"git failed: {without_passwords(said)}")
    return done.stdout.decode(errors="replace").rstrip("\n")


def without_passwords(text: str) -> str:
    return re.sub(r"//[^/@\s]+@", "//***@", text)


def ask_git(folder: Path, *arguments: str, text_in: str = "") -> str | None:
    """What git prints, or None where it is missing or fails."""
    try:
        return run_git(folder, *arguments, text_in=text_in)
    except GitError:
        return None


def top_of(folder: Path) -> Path | None:
    """The top of the working tree around `folder`. One that git refuses to read is an error."""
    try:
        return Path(run_git(folder, "rev-parse", "--show-toplevel"))
    except GitError as error:
        if "safe.directory" in str(error):
            raise
        return None


def forget_repository_variables() -> None:
    """From now on, each git that this process starts finds its repository by its folder.

    git gives its hooks variables such as GIT_DIR. With those, a command that is meant for a scratch
    repository would act on the user's own.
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
