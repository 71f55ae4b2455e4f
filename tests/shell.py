"""Runs commands as a user would."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).parents[1]
BIN = Path(sys.executable).parent
PEOPLE = {
    f"GIT_{role}_{key}": value
    for role in ("AUTHOR", "COMMITTER")
    for key, value in (("NAME", "tests"), ("EMAIL", "tests@localhost"))
}


def run(*command, cwd=None, status=0, **variables):
    environment = {**os.environ, **PEOPLE, **variables}
    done = subprocess.run(
        list(map(str, command)), cwd=cwd, env=environment, capture_output=True, text=True
    )
    assert status in (None, done.returncode), (
        f"{command}: {done.returncode}\n{done.stdout}{done.stderr}"
    )
    return done


def rnnbench(*arguments, **options):
    done = run(sys.executable, "-P", "-m", "rnnbench", *arguments, **options)
    assert "Traceback" not in done.stderr, done.stderr
    return done


def asv(*arguments, cwd, **options):
    machine_file = Path(cwd).parent / "asv-machine.json"
    start = (
        "import asv.machine, asv.main\n"
        "asv.machine.MachineCollection.get_machine_file_path = "
        f"staticmethod(lambda: {str(machine_file)!r})\n"
        "asv.main.main()"
    )  # asv's own entry point, except that it leaves the home folder alone
    return run(sys.executable, "-P", "-c", start, *arguments, cwd=cwd, **options)


def git(folder, *arguments):
    return run("git", *arguments, cwd=folder).stdout.strip()


def commit(folder, subject):
    if not (folder / ".git").exists():
        git(folder, "init", "-q", "-b", "main")
    git(folder, "add", "-A")
    git(folder, "commit", "-q", "--allow-empty", "-m", subject)
    return git(folder, "rev-parse", "HEAD")


def copy_of_project(folder):
    """The working tree, as the one commit of a new repository."""
    for name in git(ROOT, "ls-files", "-z", "--cached", "--others", "--exclude-standard").split(
        "\0"
    ):
        if (ROOT / name).is_file():
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(ROOT / name, folder / name)
    return commit(folder, "Start")


def replace_in(path, old, new):
    assert old in path.read_text()
    path.write_text(path.read_text().replace(old, new))
