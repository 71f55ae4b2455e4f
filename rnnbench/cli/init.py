"""`rnnbench init`: the files with which a project tracks its own RNN."""

import json
import re
import shlex
from dataclasses import dataclass, field, replace
from importlib import metadata, resources
from pathlib import Path
from typing import Any

from rnnbench.cli.lengths import require_lengths
from rnnbench.cli.tracked import Tracked
from rnnbench.errors import UsageError
from rnnbench.git import ask_git, top_of
from rnnbench.measure.tracked import with_budgets, with_scope, with_seq_lens
from rnnbench.runner.builds import declared, installer, torches
from rnnbench.runner.builds.source import relative_target
from rnnbench.store.location import config_path, read_config

WORKFLOW = ".github/workflows/rnnbench.yml"
PLUGIN = ".rnnbench.runner.plugin"


@dataclass
class Setup:
    written: list[str] = field(default_factory=list)
    kept: list[str] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)


@dataclass(frozen=True)
class Options:
    """Of `track`, for all series."""

    skip: list[str]
    also: list[str]
    budget: float | str | None
    seq_lens: list[int]


def init(root: Path, tracked: Tracked, options: Options, source: str = "") -> Setup:
    """It writes only files that are absent, and appends to .gitignore."""
    top = top_of(root)
    if top is None:
        raise UsageError(
            "this folder is no git repository; run `git init`, or use `rnnbench run --target`"
        )
    tracked, setup = tracked.in_any_checkout(root), Setup()
    setup.notes += filter(None, [tracked.import_trouble(root)])
    plan = with_seq_lens(with_budgets(tracked.plan(), options.budget), options.seq_lens)
    require_lengths(with_scope(plan, options.skip, options.also), root)
    if isinstance(options.budget, str):
        options = replace(options, budget=relative_target(root, options.budget))
    if special := torches.special_build(torches.installed_torch()):
        setup.notes.append(
            f"Here, torch {special} serves. CI gets the default build, unless you set the "
            "repository variable RNNBENCH_GPU_INDEX_URL to an index that has this one."
        )
    config = _configure(root, _needed_settings(tracked), setup)
    folder = config.get("benchmark_dir", "benchmarks")
    _write(root, f"{folder}/__init__.py", "", setup)
    if not _write(root, f"{folder}/rnn.py", tracking := _benchmark_file(tracked, options), setup):
        setup.notes.append(f"To track this target, a file in {folder} needs:\n{tracking}")
    if root == top:
        _add_workflow(root, config.get("results_dir", "results"), source or install_source(), setup)
    else:
        setup.notes.append(
            "No workflow was written: it needs asv.conf.json at the top of the repository."
        )
    if _add_ignore_rules(root / ".gitignore"):
        setup.written.append(".gitignore")
    return setup


def _write(root: Path, name: str, content: str, setup: Setup) -> bool:
    if (path := root / name).exists():
        setup.kept.append(name)
        return False
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(content, encoding="utf-8")
    setup.written.append(name)
    return True


def _configure(root: Path, needed: dict[str, Any], setup: Setup) -> dict[str, Any]:
    if (existing := config_path(root)) is None:
        _write(root, "asv.conf.json", _config(root, needed), setup)
        return read_config(root)
    setup.kept.append(existing.name)
    if PLUGIN not in (config := read_config(root)).get("plugins", []):
        intro = (
            "`rnnbench run` and `compare --measure` work as it is. For plain `asv run`, and so "
            f"for CI, set these in {existing.name}:"
        )
        lines = (f'  "{key}": {json.dumps(value)},' for key, value in needed.items())
        setup.notes.append("\n".join([intro, *lines]))
    return config


def _add_workflow(root: Path, results: str, source: str, setup: Setup) -> None:
    if not (results + source).isprintable() or "${{" in source or re.search(r"[*?\[{]", results):
        setup.notes.append(
            "No workflow was written: GitHub would take results_dir or --source for a pattern or "
            "an expression. Leave out * ? [ { and control characters."
        )
    elif _write(root, WORKFLOW, workflow(source, results, _python(root)), setup) and not source:
        setup.notes.append(
            f"For CI, fill in RNNBENCH_SOURCE in {WORKFLOW} with where pip finds rnnbench: "
            "a git+https URL, or the path of a wheel that you commit."
        )


def _needed_settings(tracked: Tracked) -> dict[str, Any]:
    """A commit's environment has only what is listed. An empty version is the newest."""
    packages = {"torch": [torches.installed_torch()]}
    for name in ("onnx", "onnxruntime") if "onnxruntime" in tracked.model_variants else ():
        packages[name] = [
            next((distribution.version for distribution in metadata.distributions(name=name)), "")
        ]
    return {
        "plugins": [PLUGIN],
        "environment_type": "rnnbench",
        "matrix": {"req": packages},
    }


def _config(root: Path, needed: dict[str, Any]) -> str:
    subdir = (ask_git(root, "rev-parse", "--show-prefix") or "").rstrip("/")
    # asv imports every file in its folder, which would run a project's own benchmark scripts.
    scripts = (path for path in root.glob("benchmarks/**/*.py") if path.name != "__init__.py")
    taken = any(b"rnnbench.track" not in path.read_bytes() for path in scripts)
    config = {
        "version": 1,
        "project": root.name if root.name != "rnnbench" else "project",
        "repo": (ask_git(root, "rev-parse", "--show-cdup") or ".").rstrip("/"),
        **({"repo_subdir": subdir} if subdir else {}),
        "branches": ["HEAD"],
        **needed,
        **({"benchmark_dir": "benchmarks/tracked"} if taken else {}),
        **{f"{name}_dir": f".asv/{name}" for name in ("env", "results", "html")},
    }
    lines = (f'    "{key}": {json.dumps(value)}' for key, value in config.items())
    return "{\n" + ",\n".join(lines) + "\n}\n"


def _benchmark_file(tracked: Tracked, options: Options) -> str:
    given = tracked.arguments() | {name: value for name, value in vars(options).items() if value}
    arguments = "".join(f"    {name}={value!r},\n" for name, value in given.items())
    return f"import rnnbench\n\nBenchmarks = rnnbench.track(\n{arguments})\n"


def install_source() -> str:
    """Where another machine can install this rnnbench from, if it came from such a place."""
    origin = json.loads(metadata.distribution("rnnbench").read_text("direct_url.json") or "{}")
    url = origin.get("url", "")
    if not re.fullmatch(r"https://[\w./~+-]+", url):  # not a local path, and no credentials
        return ""
    return f"git+{url}@{origin['vcs_info']['commit_id']}" if "vcs_info" in origin else url


def _python(root: Path) -> str:
    allowed = declared.pythons_for(root)
    return current if (current := installer.current_python()) in allowed else allowed[0]


def workflow(source: str, results: str, python: str) -> str:
    template = resources.files("rnnbench.cli").joinpath("templates/rnnbench.yml").read_text()
    results = f"./{results}" if results[0] in "-~!#" else results
    fields = {
        "SOURCE": json.dumps(source, ensure_ascii=False),
        "RESULTS_PATH": json.dumps(results, ensure_ascii=False),
        "PYTHON": json.dumps(python),
        "RESULTS": shlex.quote(results),
    }
    return re.sub(r"@([A-Z_]+)@", lambda found: fields[found[1]], template)


def _add_ignore_rules(path: Path) -> bool:
    before = path.read_bytes() if path.exists() else b""
    present = {
        line.strip().strip(b"/") for line in before.removeprefix(b"\xef\xbb\xbf").splitlines()
    }
    rules = [rule + b"/" for rule in (b".asv", b"__pycache__") if rule not in present]
    ending = b"\r\n" if b"\r\n" in before else b"\n"
    opening = ending if rules and before and not before.endswith(b"\n") else b""
    with path.open("ab") as file:
        file.write(opening + b"".join(rule + ending for rule in rules))
    return bool(rules)
