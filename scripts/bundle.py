"""`make bundle`: rnnbench with all that it needs except Python, torch and numpy, as one archive.

It needs only Python itself and git, and so imports nothing from rnnbench.
"""

import json
import os
import re
import secrets
import shutil
import subprocess
import sys
import tempfile
import venv
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
NAME = "rnnbench-offline"
LEFT_OUT = ("torch", "numpy", "uv")  # the node's own; and uv is of no use without an index
TESTS = (
    *("__init__", "conftest", "corpus", "kernels/scans"),
    *("measuring", "recurrences", "shell", "test_gpu"),
)
MOST_BYTES = 60 * 10**6
LAUNCHER = """#!/bin/sh
here=$(dirname "$(readlink -f "$0")")
python=$(command -v "${{RNNBENCH_PYTHON:-python}}" || command -v "${{RNNBENCH_PYTHON:-python3}}")
found=$("$python" -c 'import sys; print("%d.%d" % sys.version_info[:2])' 2>/dev/null)
if [ "$found" != {version} ]; then
    echo "rnnbench: this bundle is for Python {version}, and here is ${{found:-none}}." \\
        "Set RNNBENCH_PYTHON, or make the bundle with another PYTHON." >&2
    exit 2
fi
export PYTHONPATH="$here/packages${{PYTHONPATH:+:$PYTHONPATH}}"
exec "$python" -P {program} "$@"
"""


def output(*command: object) -> str:
    return subprocess.check_output(list(map(str, command)), cwd=ROOT, text=True).strip()


def version_of(python: str) -> str:
    """`python` is a version, or a command."""
    if named := re.fullmatch(r"(?:python)?(3\.\d+)(\.\d+)?", python):
        return named[1]
    return output(python, "-c", "import sys; print('%d.%d' % sys.version_info[:2])")


def install(scratch: Path, packages: Path, version: str) -> None:
    sources = scratch / "sources"  # a build leaves files behind
    for name in output("git", "ls-files", "-zco", "--exclude-standard").split("\0"):
        if (ROOT / name).is_file():
            (sources / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(ROOT / name, sources / name)
    venv.create(tools := scratch / "tools", with_pip=True)
    output(tools / "bin/pip", "install", "--quiet", "--disable-pip-version-check", "uv")
    (unwanted := scratch / "unwanted.txt").write_text("\n".join(LEFT_OUT))
    if index := os.environ.get("PIP_INDEX_URL"):
        os.environ.setdefault("UV_DEFAULT_INDEX", index)
    options = ["--python", tools / "bin/python", "--python-version", version, "--link-mode=copy"]
    options += ["--excludes", unwanted.as_uri(), "--target", packages]
    output(tools / "bin/uv", "pip", "install", "--quiet", *options, sources, "pytest")
    for unused in ("bin", "share", "pandas/tests"):
        shutil.rmtree(packages / unused, ignore_errors=True)


def source() -> dict[str, object]:
    """What the bundle's runs are stored as, since the node has no repository to ask."""
    commit, seconds, subject = output("git", "log", "-1", "--format=%H%n%at%n%s").split("\n")
    facts = {"kind": "commit", "commit": commit, "date": int(seconds) * 1000, "subject": subject}
    if output("git", "status", "--porcelain"):
        subject = f"uncommitted changes on {commit[:8]}"
        facts |= {"kind": "dirty", "commit": secrets.token_hex(20), "subject": subject}
    return facts


def main(python: str) -> None:
    version = version_of(python)
    with tempfile.TemporaryDirectory() as scratch:
        bundle = Path(scratch, NAME)
        install(Path(scratch), bundle / "packages", version)
        (bundle / "packages/rnnbench/bundled.json").write_text(json.dumps(source()))
        (bundle / "tests/kernels").mkdir(parents=True)
        for name in (*(f"tests/{test}.py" for test in TESTS), "pyproject.toml"):
            shutil.copy(ROOT / name, bundle / name)
        shutil.copy(ROOT / "scripts/record_gpu.py", bundle)
        shutil.copy(ROOT / "examples/speller/model.py", bundle / "speller.py")
        for name, program in (("rnnbench", "-m rnnbench"), ("record-gpu", '"$here/record_gpu.py"')):
            (bundle / name).write_text(LAUNCHER.format(version=version, program=program))
            (bundle / name).chmod(0o755)
        archive = Path(shutil.make_archive(str(ROOT / "dist" / NAME), "gztar", scratch, NAME))
    size = archive.stat().st_size
    print(f"Wrote {archive.relative_to(ROOT)}: {size / 1e6:.0f} MB, for Python {version}.")
    if size > MOST_BYTES:
        sys.exit(f"That is more than {MOST_BYTES / 1e6:.0f} MB.")


if __name__ == "__main__":
    try:
        main(sys.argv[1])
    except (OSError, subprocess.CalledProcessError) as error:
        sys.exit(f"The bundle was not made: {error}")
