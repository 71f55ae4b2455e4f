"""Every git command that writes runs in a repository of its own, which only reads the user's."""

import os
import re
import shutil
from collections.abc import Iterator
from pathlib import Path

from rnnbench.git import ask_git, run_git

# What it takes to reach the remotes, and to fetch what a partial clone or Git LFS left out.
_CARRIED = re.compile(
    r"(remote|url|http|credential|lfs|filter\.lfs|protocol)\.|core\.(sshcommand|askpass)$"
)
_FIXED = {
    "core.sparseCheckout": "false",
    "core.fsmonitor": "false",
    "gc.auto": "0",
    "maintenance.auto": "false",
    "submodule.recurse": "false",
    "protocol.file.allow": "always",
    "lfs.skipDownloadErrors": "true",  # most large files are data that no benchmark reads
}


class ScratchRepository:
    """It has the objects, tags and remotes of the repository at `source`, and no branch."""

    def __init__(self, source: Path, folder: Path) -> None:
        self.source, self.folder = source.resolve(), folder.resolve()
        facts = run_git(source, "rev-parse", "--show-object-format", "--git-common-dir")
        hashing, _, common = facts.partition("\n")
        self.source_git, git_folder = (source / common).resolve(), self.folder / ".git"
        # Named outright, so that git never looks for a repository in the folders above.
        self._places = {"GIT_DIR": str(git_folder), "GIT_WORK_TREE": str(self.folder)}
        self._settings = [*self._settings_of_source(), ("core.hooksPath", f"{git_folder}/hooks")]
        self.folder.mkdir(parents=True, exist_ok=True)
        self.git("init", "--quiet", "--template=", f"--object-format={hashing}")
        (git_folder / "objects/info/alternates").write_bytes(
            os.fsencode(self.source_git / "objects")
        )
        if (self.source_git / "shallow").exists():
            shutil.copy(self.source_git / "shallow", git_folder)
        tags = run_git(source, "for-each-ref", "--format=%(objectname) %(refname)", "refs/tags")
        (git_folder / "packed-refs").write_text(
            f"{tags}\n" if tags else ""
        )  # for versions from tags

    def git(self, *arguments: str, with_remotes: bool = True) -> str:
        """A git that enters a submodule must go without, or it would take them for that one's."""
        settings = [
            setting
            for setting in self._settings
            if with_remotes or not setting[0].startswith("remote.")
        ]
        return run_git(self.folder, *arguments, variables=self._places | _as_variables(settings))

    def address(self, url: str) -> str:
        """A relative path starts at the user's repository."""
        is_relative_path = ":" not in url and url.startswith(".")
        return str((self.source / url).resolve()) if is_relative_path else url

    def _settings_of_source(self) -> Iterator[tuple[str, str]]:
        listed = (ask_git(self.source, "config", "--list", "--show-scope", "-z") or "").split("\0")
        urls = {}
        for scope, setting in zip(listed[::2], listed[1::2]):
            key, has_value, value = setting.partition("\n")
            if re.fullmatch(r"remote\..+\.(push)?url", key):
                urls[key] = value = self.address(value)
            if scope in ("local", "worktree") and _CARRIED.match(key):
                yield key, value if has_value else "true"
        if "remote.origin.url" not in urls:  # a submodule's relative URL starts from it
            first = next(iter(urls.values()), str(self.source))
            yield "remote.origin.url", first
        yield from _FIXED.items()


def _as_variables(settings: list[tuple[str, str]]) -> dict[str, str]:
    """They may hold credentials, which belong neither in a file nor on a command line."""
    start = int(os.environ.get("GIT_CONFIG_COUNT") or 0)
    variables = {"GIT_CONFIG_COUNT": str(start + len(settings))}
    for number, (key, value) in enumerate(settings, start):
        variables |= {f"GIT_CONFIG_KEY_{number}": key, f"GIT_CONFIG_VALUE_{number}": value}
    return variables
