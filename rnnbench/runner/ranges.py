"""The commits that a user names, along first parents."""

from pathlib import Path

from rnnbench.errors import UsageError
from rnnbench.git import ask_git, resolve_commit, top_of

_UNSHALLOW = "run `git fetch --unshallow`, or check out with fetch-depth: 0"


def _is_shallow(root: Path) -> bool:
    return ask_git(root, "rev-parse", "--is-shallow-repository") == "true"


def commit_named(root: Path, name: str) -> str:
    if top_of(root) is None:
        raise UsageError(
            f"this folder is no git repository, so it has no commit {name}; to compare versions, "
            "write PACKAGE=VERSION"
        )
    if commit := resolve_commit(root, name):
        return commit
    if _is_shallow(root):
        raise UsageError(f"{name} is not in this shallow clone; {_UNSHALLOW}")
    raise UsageError(f"unknown commit {name}; fetch it, or see `git log --oneline`")


def is_ancestor(root: Path, first: str, second: str) -> bool:
    return ask_git(root, "merge-base", "--is-ancestor", first, second) is not None


def commits_between(root: Path, start: str, end: str) -> list[str]:
    """Those after `start`, up to `end`, oldest first. There is at least one."""
    first, last = commit_named(root, start), commit_named(root, end)
    if first == last:
        raise UsageError(f"the range {start}..{end} is empty: both name {first[:8]}")
    if is_ancestor(root, last, first):
        raise UsageError(f"{end} comes before {start}; give the older commit first")
    if _is_shallow(root) and not is_ancestor(root, first, last):
        raise UsageError(f"this shallow clone lacks commits between them; {_UNSHALLOW}")
    listed = ask_git(root, "rev-list", "--first-parent", "--reverse", f"{first}..{last}", "--")
    return (listed or "").split()


def commits_in(root: Path, text: str, steps: int | None = None) -> list[str]:
    """git's `A..B`, or one commit. `steps` of them are evenly spread, and include both ends."""
    if "..." in text:
        raise UsageError(f"write a range with two dots, such as v1.0..HEAD; got {text}")
    start, dots, end = text.partition("..")
    if not dots:
        return [commit_named(root, text.removesuffix("^!"))]  # as asv's users name one
    commits = commits_between(root, start or "HEAD", end or "HEAD")
    if not steps or steps >= len(commits):
        return commits
    last = len(commits) - 1
    return [commits[last - round(n * last / max(1, steps - 1))] for n in reversed(range(steps))]
