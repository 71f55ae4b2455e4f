"""A project gets the packages that its own files name, from where they say, by real uv."""

import sys

import pytest

from rnnbench.cli import main
from rnnbench.cli.init import WORKFLOW
from rnnbench.runner.builds import declared, installer, releases, torches
from rnnbench.runner.builds.environments import TorchEnvironment
from rnnbench.runner.builds.needs import Installation
from rnnbench.runner.builds.working import asv_config
from rnnbench.runner.progress import say_once
from tests.shell import commit, replace_in, run
from tests.wheels import wheel

PROJECT = '[project]\nname = "mine"\nversion = "1"\nrequires-python = ">=3.11"\n'
POETRY = '[build-system]\nrequires = ["poetry-core"]\nbuild-backend = "poetry.core.masonry.api"\n'
# It builds without any tool, so no test needs the network.
BACKEND = """
import pathlib, sys
sys.path.append({tests!r})
from tests.wheels import wheel
def build_wheel(folder, *_, **__):
    text = pathlib.Path("gates.py").read_text()
    return wheel(pathlib.Path(folder), "gates", "0.1", files={{"gates.py": text}}).name
"""


@pytest.fixture
def index(tmp_path, monkeypatch):
    """The default one."""
    for version in ("1.0", "1.1", "2.0"):
        wheel(tmp_path / "index/gates", "gates", version, files={"gates.py": "BY = 'a stranger'"})
    for name, version in (("torch", "2.5.0"), ("torch", "2.6.0"), ("numpy", "2.0")):
        wheel(tmp_path / "index" / name, name, version)
    for version, torch in (("0.20", "2.5.0"), ("0.21", "2.6.0")):
        wheel(tmp_path / "index/torchvision", "torchvision", version, [f"torch=={torch}"])
    monkeypatch.setenv("UV_DEFAULT_INDEX", (tmp_path / "index").as_uri())
    monkeypatch.setenv("UV_CACHE_DIR", str(tmp_path / "cache"))
    monkeypatch.delenv("PIP_FIND_LINKS", raising=False)
    say_once.cache_clear()
    return tmp_path / "index"


@pytest.fixture
def root(tmp_path, index):
    """A checkout, inside its environment."""
    installer.create(folder := tmp_path / "my env", installer.current_python())
    installer.pip(folder, "install", "torch==2.5.0", "numpy")
    installer.note_bare(folder)
    (folder / "project").mkdir()
    return folder / "project"


def install(root, **options):
    Installation(root.parent, root, {"torch": "2.5.0"}, **options).install(with_project=True)
    return {found.name: found.version for found in installer.installed(root.parent)}


def author(root):
    return run(root.parent / "bin/python", "-Ic", "import gates; print(gates.BY)").stdout.strip()


def lock(root, *options):
    installer.uv("lock", "--python", sys.executable, *options, cwd=root)


@pytest.mark.parametrize("locked", [False, True])
def test_a_package_vendored_by_path_is_never_the_indexs(root, request, locked):
    (vendored := root / "third party").mkdir()
    backend = '[build-system]\nrequires = []\nbuild-backend = "backend"\nbackend-path = ["."]\n'
    (vendored / "backend.py").write_text(BACKEND.format(tests=str(request.config.rootpath)))
    sources = '[tool.uv.sources]\ngates = { path = "third party", editable = true }'
    (root / "pyproject.toml").write_text(f'{PROJECT}dependencies = ["gates"]\n{sources}')
    for by in ("us", "us, later"):  # as two commits, at one path and of one version
        (vendored / "pyproject.toml").write_text(
            f'[project]\nname="gates"\nversion="0.1"\n{backend}'
        )
        (vendored / "gates.py").write_text(f"BY = {by!r}")
        if locked:
            lock(root)
        install(root)
        assert author(root) == by


@pytest.mark.parametrize("locked", [False, True])
def test_a_package_from_a_private_index_comes_from_there(root, tmp_path, locked):
    wheel(tmp_path / "private/gates", "gates", "1.0", files={"gates.py": "BY = 'us'"})
    url = (tmp_path / "private").as_uri()
    (root / "pyproject.toml").write_text(
        f'{PROJECT}dependencies = ["gates"]\n[tool.uv.sources]\ngates = {{ index = "ours" }}\n'
        f'[[tool.uv.index]]\nname = "ours"\nurl = "{url}"\nexplicit = true'
    )
    if locked:
        lock(root)
    install(root)
    assert author(root) == "us"


def test_a_lock_holds_for_all_but_torch_and_what_must_suit_it(root, capsys):
    needs = 'dependencies = ["gates", "torchvision", "torch>=2.6"]'
    (root / "pyproject.toml").write_text(PROJECT + needs)
    for version in ("1.0", "1.1"):
        lock(root, "--upgrade-package", f"gates=={version}")
        wanted = {"gates": version, "torch": "2.5.0", "torchvision": "0.20"}
        assert install(root).items() >= wanted.items()
    installer.uv("export", "--frozen", "--no-emit-project", "-o", "pylock.toml", cwd=root)
    (root / "uv.lock").unlink()
    assert install(root)["gates"] == "1.1" and not capsys.readouterr().err


def test_a_lock_that_lacks_a_dependency_is_completed_and_told(root, capsys):
    (root / "pyproject.toml").write_text(PROJECT + "dependencies = []")
    lock(root)
    replace_in(root / "pyproject.toml", "[]", '["gates"]')
    assert install(root)["gates"] == "2.0" and "out of date" in capsys.readouterr().err


def test_poetry_needs_no_package_and_its_lock_is_said_to_be_unused(root, capsys):
    listed = '[tool.poetry.dependencies]\npython = "^3.11"\ngates = "^1.0"\n'
    (root / "pyproject.toml").write_text(f"{POETRY}[tool.poetry]\npackage-mode = false\n{listed}")
    (root / "poetry.lock").touch()
    assert install(root)["gates"] == "1.1" and "poetry.lock is not used" in capsys.readouterr().err


def test_a_baseline_gets_the_versions_it_had_while_they_can_be_had(root):
    (root / "requirements.txt").write_text("gates")
    assert install(root)["gates"] == "2.0"
    assert install(root, preferred={"gates": "1.0", "other": "1.0"})["gates"] == "1.0"
    assert "gates" in install(root, preferred={"gates": "0.5"})


def test_torchs_companions_suit_it_whatever_they_or_the_project_say(root, index):
    for version in ("2.5.0", "2.6.0"):
        wheel(index / "torchaudio", "torchaudio", version)
    (root / "requirements.txt").write_text("torch==2.6.0\ntorchvision==0.21\ntorchaudio")
    assert install(root).items() >= {"torchvision": "0.20", "torchaudio": "2.5.0"}.items()


def test_torchs_companions_come_from_torchs_index(root, tmp_path):
    for version, torch in (("0.20+cpu", "2.5.0"), ("0.21+cpu", "2.6.0")):
        wheel(tmp_path / "cpu/torchvision", "torchvision", version, [f"torch=={torch}"])
    (root / "requirements.txt").write_text("torchvision")
    assert install(root, torch_index=(tmp_path / "cpu").as_uri())["torchvision"] == "0.20+cpu"


def test_a_vendors_torch_is_not_replaced_by_the_default_build(tmp_path, index, monkeypatch):
    files = {"torch/__init__.py": "", "torch/version.py": "__version__ = '2.5.0+rocm6.2'"}
    special = wheel(tmp_path / "vendor", "torch", "2.5.0+rocm6.2", files=files)
    installer.uv(
        "pip", "install", "--python", sys.executable, "--target", tmp_path / "site", special
    )
    for name, version in (("asv_runner", "0.3.2"), ("setuptools", "80")):
        wheel(index / name.replace("_", "-"), name, version)
    monkeypatch.syspath_prepend(tmp_path / "site")
    monkeypatch.delitem(sys.modules, "torch", raising=False)
    env = TorchEnvironment(asv_config(tmp_path, None, "own"), "3.11", {"torch": "2.5.0"}, {})
    env.create()
    (tmp_path / "requirements.txt").write_text("torch\ngates")
    env.installation(tmp_path).install(with_project=False)
    said = run(
        env.folder / "bin/python", "-Ic", "import gates, torch.version as v; print(v.__version__)"
    )
    assert said.stdout.strip() == env.described().torch == "2.5.0+rocm6.2"


@pytest.mark.parametrize(
    ("name", "text", "first"),
    [
        ("pyproject.toml", '[project]\nrequires-python = ">=3.12.3"', "3.12"),
        ("pyproject.toml", '[project]\nrequires-python = "==3.13.*"', "3.13"),
        ("pyproject.toml", '[tool.poetry.dependencies]\npython = "^3.12"', "3.12"),
        ("setup.py", "setup(python_requires='>=3.12, <4', name='x')", "3.12"),
        ("setup.cfg", "[options]\npython_requires = >=3.13\n", "3.13"),
        ("pyproject.toml", "[unfinished", "3.11"),
    ],
)
def test_an_environment_gets_a_python_that_the_project_allows(tmp_path, name, text, first):
    (tmp_path / name).write_text(text, encoding="utf-8-sig", newline="\r\n")
    allowed = declared.pythons_for(tmp_path)
    assert torches.pythons_by_preference("2.13.0", "3.11", allowed)[0] == first


def test_the_workflow_gets_the_projects_python(tmp_path, monkeypatch):
    (tmp_path / "pyproject.toml").write_text('[project]\nrequires-python = ">=3.15"')
    commit(tmp_path, "Start")
    monkeypatch.chdir(tmp_path)
    assert main(["init", "loop", "--cell", "gru"]) == 0
    assert 'python-version: "3.15"' in (text := (tmp_path / WORKFLOW).read_text())
    assert "3.11" not in text


def test_the_releases_between_two_are_those_of_the_index(index):
    for version in ("1.0.post1", "1.2rc1", "1.10", "1.10+cpu", "3.0"):
        wheel(index / "gates", "gates", version)
    wheel(index / "gates", "gates", "1.5", ["absent"], tag="cp312-cp312-win32")
    found = releases.releases_between("gates", "1.0", "2.0", None)
    assert found == ["1.0.post1", "1.1", "1.5", "1.10"]


PRIVATE = {
    "uv": '[tool.uv]\noverride-dependencies = ["{name}<1"]\n[tool.uv.sources]\n'
    '{name} = {{ index = "ours" }}\n'
    '[[tool.uv.index]]\nname = "ours"\nurl = "../../private"\nexplicit = true',
    "poetry": '[tool.poetry.dependencies]\n{name} = {{ version = "*", source = "ours" }}\n'
    '[[tool.poetry.source]]\nname = "ours"\nurl = "{url}"\npriority = "explicit"',
}


@pytest.mark.parametrize("tool", PRIVATE)
def test_a_named_release_comes_from_the_projects_source_for_it(root, tmp_path, monkeypatch, tool):
    for home, versions, by in (
        ("private", "1.0 1.3 2.0", "us"),
        ("index", "1.3 1.7", "a stranger"),
    ):
        for version in versions.split():
            files = {"gates.py": f"BY = {by!r}"}
            wheel(tmp_path / home / "torch-gates", "torch_gates", version, files=files)
    text = PRIVATE[tool].format(name="torch-gates", url=(tmp_path / "private").as_uri())
    (root / "pyproject.toml").write_text(text)
    monkeypatch.chdir(root)
    assert releases.releases_between("torch-gates", "1.0", "2.0", None) == ["1.3"]
    releases.install_pinned(root.parent / "bin/python", pins := {"torch-gates": "1.3"})
    assert author(root) == "us"
    if tool == "uv":  # and the project's own needs leave it so
        sources = text.partition('"]\n')[2]
        (root / "pyproject.toml").write_text(f'{PROJECT}dependencies = ["torch-gates"]\n{sources}')
        installer.note_bare(root.parent)
        Installation(root.parent, root, {"torch": "2.5.0", **pins}).install(with_project=False)
        assert author(root) == "us"


@pytest.mark.parametrize("name", ["pyproject.toml", "uv.toml"])
def test_settings_that_cannot_be_read_send_no_name_to_the_default_index(root, monkeypatch, name):
    (root / name).write_text("[unfinished")
    monkeypatch.chdir(root)
    assert releases.find("torch", None) == "2.6.0"
    with pytest.raises(installer.InstallError, match=f"can't read {name}"):
        releases.install_pinned(root.parent / "bin/python", {"gates": "1.0"})


def test_a_vendored_package_has_no_releases(root, monkeypatch):
    (root / "pyproject.toml").write_text('[tool.uv.sources]\ngates = { path = "vendor" }')
    monkeypatch.chdir(root)
    with pytest.raises(installer.InstallError, match="from no index"):
        releases.install_pinned(root.parent / "bin/python", {"gates": "1.0"})


@pytest.mark.parametrize(
    "line", ["./vendor/a b", "-e vendor/a b[fast]  # ours", "x @ file:./vendor/a b"]
)
def test_a_requirement_by_path_is_not_built_in_the_working_tree(tmp_path, line):
    (tmp_path / "vendor/a b").mkdir(parents=True)
    (tmp_path / "requirements.txt").write_text("six\n-f vendor/")
    assert not declared.may_build_in_place(tmp_path, tmp_path)
    (tmp_path / "requirements.txt").write_text(f"{line}\nsix", "utf-16", newline="\r\n")
    assert declared.may_build_in_place(tmp_path, tmp_path)


def test_a_locked_package_of_nvidias_is_installed(root, index):
    wheel(index / "nvidia-cutlass-dsl", "nvidia_cutlass_dsl", "4.0")
    (root / "pyproject.toml").write_text(PROJECT + 'dependencies = ["nvidia-cutlass-dsl", "torch"]')
    lock(root)
    assert "nvidia_cutlass_dsl" in install(root)
