"""Real uv, on small made-up wheels. One of them is called torch."""

import pytest

from rnnbench.runner.builds import installer, releases, torches
from rnnbench.runner.builds.declared import required_folders
from rnnbench.runner.builds.needs import Installation
from tests.wheels import wheel


@pytest.fixture
def environment(tmp_path):
    installer.create(folder := tmp_path / "my env", installer.current_python())
    torch = wheel(tmp_path / "torches", "torch", "2.5.0")
    installer.pip(folder, "install", torch, wheel(tmp_path / "torches", "numpy", "2.0"))
    installer.note_bare(folder)
    return folder


def install(environment, root, **options):
    Installation(environment, root, {"torch": "2.5.0"}, **options).install(with_project=True)
    return versions(environment)


def versions(folder):
    return {found.name: found.version for found in installer.installed(folder)}


@pytest.mark.parametrize(
    ("lines", "version"),
    [
        ("-f ./wheels\nours", "2"),
        ("-f ./wheels\n-c pins.txt\nours", "1"),
        ("--find-links wheels\n--constraint pins.txt\nours\ntorch==1.0\nrnnbench", "1"),
        ("./wheels/ours-1-py3-none-any.whl ; python_version > '3'", "1"),
        ("-f ./wheels\n.[extra]", "2"),
        ("-f ./wheels\n-e .[extra]  # all of it", "2"),
    ],
)
def test_a_requirements_file_means_what_it_means_to_pip(tmp_path, environment, lines, version):
    root = tmp_path / "my project"
    for number, torch in (("1", "torch"), ("2", "torch==2.5.0"), ("3", "torch==2.6.0")):
        wheel(root / "wheels", "ours", number, [torch])
    (root / "pins.txt").write_text("ours<2")
    (root / "requirements.txt").write_text(lines, encoding="utf-8-sig", newline="\r\n")
    if "[extra]" in lines:
        setup = "setup(name='mine', extras_require={'extra': ['ours']}, py_modules=[])"
        (root / "setup.py").write_text(f"from setuptools import setup\n{setup}")
        installer.pip(environment, "install", "setuptools")
        installer.note_bare(environment)
    assert required_folders(root) == ({root} if "[extra]" in lines else set())
    install(environment, root)
    assert versions(environment).items() >= {"ours": version, "torch": "2.5.0"}.items()


def test_an_index_that_was_named_is_the_only_source(tmp_path, environment, monkeypatch):
    wheel(tmp_path / "index/torch", "torch", "2.6.0+index")
    monkeypatch.setenv("PIP_FIND_LINKS", str(wheel(tmp_path / "links", "torch", "2.6.0+z").parent))
    index = (tmp_path / "index").as_uri()
    installer.pip(environment, "install", "--default-index", index, "torch==2.6.0")
    assert versions(environment)["torch"] == releases.find("torch", index) == "2.6.0+index"


@pytest.mark.parametrize(("built_for", "wanted"), [("3.12", "3.11"), ("3.12", "3.14")])
def test_a_python_is_picked_for_which_torch_has_a_wheel(tmp_path, built_for, wanted):
    wheel(tmp_path / "torch", "torch", "2.20.0", tag=f"cp{built_for.replace('.', '')}-none-any")
    assert (
        torches.python_with_wheel("2.20.0", wanted, installer.PYTHONS, tmp_path.as_uri())
        == built_for
    )
