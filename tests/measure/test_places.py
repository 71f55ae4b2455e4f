"""Which place of a target serves in a commit, and what a series on the wrong device says."""

import sys

import pytest

from rnnbench.measure.plan import Plan
from rnnbench.measure.requests import Locate
from tests.measuring import answer, judged

SERIES = "linear_scan/mine/length-16/float32/cpu"
SCAN = """
import torch
def scan(x, g, initial_state=None):
    h, outputs = 0 if initial_state is None else initial_state, []
    for x_t, g_t in zip(x.unbind(1), g.unbind(1)):
        outputs.append(h := g_t.exp() * h + x_t)
    return torch.stack(outputs, 1), h
"""
LAYER = """
import torch
scan = lambda x, g, initial_state=None: (x, g[:, 0])
"""
ADAPTER = """
def fitting(x, g, initial_state=None):
    from the_kernel import scan
    return scan(x.contiguous() * 1.0, g, initial_state)
def renamed_argument(x, g, initial_state=None):
    from the_kernel import scan
    return scan(x, g, state=initial_state)
def moved(x, g, initial_state=None):
    from the_kernel import newer
def of_a_broken_commit(x, g, initial_state=None):
    from the_kernel import broken
    return broken(x)
"""


@pytest.fixture
def located(tmp_path, monkeypatch):
    kernel = (
        SCAN + "def older(x): pass\ndef other(initial_state): pass\ndef broken(x): return x.absent"
    )
    files = {
        "the_kernel.py": kernel,
        "adapter.py": ADAPTER,
        "todays.py": f"import the_kernel{SCAN}",
    }
    files["layer.py"] = LAYER
    for name, text in files.items():
        (tmp_path / name).write_text(text)
    monkeypatch.setattr(sys, "path", list(sys.path))
    lent = dict.fromkeys(["adapter.py", "todays.py", "layer.py"], "")

    def locate(*places, is_past=True):
        found = answer(
            Plan([], {"mine": places}), SERIES, Locate(), tmp_path, lent=lent, is_past=is_past
        )
        return found.targets["mine"][0] if isinstance(found, Plan) else found

    yield locate
    sys.modules.pop("the_kernel", None)


@pytest.mark.parametrize(
    ("place", "words"),
    [
        ("absent.py:scan", "no file absent.py"),
        ("absent.module:scan", "no module absent.module"),
        ("the_kernel.py:absent", "has no absent"),
        ("the_kernel:older", "takes only x"),
        ("the_kernel:other", "unexpected keyword argument"),
        ("adapter.py:renamed_argument", "unexpected keyword argument 'state'"),
        ("adapter.py:moved", "cannot import name 'newer'"),
        ("todays.py:scan", "does the computing"),
        ("layer.py:scan", "does the computing"),
    ],
)
def test_a_place_that_does_not_serve_gives_way_or_does_not_apply(located, place, words):
    assert located(place, "adapter.py:fitting") == "adapter.py:fitting"
    alone = located(place)
    assert (alone.verdict, alone.cause) == ("unsupported", "no-target") and words in alone.reason
    assert located(place, is_past=False).verdict == "error"


def test_a_fault_inside_the_commits_own_code_is_left_to_its_verdict(located):
    assert located("adapter.py:of_a_broken_commit", "adapter.py:fitting").endswith("broken_commit")


def test_a_commits_own_place_goes_before_a_lent_one(located):
    assert located("adapter.py:fitting", "the_kernel:scan") == "the_kernel:scan"


def test_an_installed_copy_of_the_project_is_not_an_old_commit(tmp_path, monkeypatch):
    for home in ("tree", "site-packages"):
        (tmp_path / home).mkdir()
        (tmp_path / home / "our_kernel.py").write_text(SCAN)
    (checkout := tmp_path / "checkout").mkdir()
    monkeypatch.syspath_prepend(tmp_path / "site-packages")
    where = {"top": str(checkout), "in_place_of": str(tmp_path / "tree"), "is_past": True}
    found = answer(Plan([], {"mine": ["our_kernel:scan"]}), SERIES, Locate(), checkout, **where)
    del sys.modules["our_kernel"]
    assert found.cause == "no-target" and "installed one" in found.reason


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("assert x.is_cuda", "needs-gpu"),
        ("raise RuntimeError('x must be a CUDA tensor')", "needs-gpu"),
        ("raise ValueError('Pointer argument cannot be accessed from Triton')", "needs-gpu"),
        ("import absent_cuda", None),
        ("x.cuda_typo", None),
        ("raise ValueError('shapes differ in the gpu_fallback path')", None),
        (r"raise RuntimeError('In TorchScript:\n if x.is_cuda:\nshapes differ')", None),
        ("assert x.shape[0] > 9", None),
    ],
)
def test_code_for_a_gpu_alone_is_skipped_on_the_cpu(tmp_path, monkeypatch, line, cause):
    (tmp_path / "cuda.py").write_text(f"def scan(x, g, initial_state=None):\n    {line}")
    monkeypatch.setattr(sys, "path", list(sys.path))
    found = judged(Plan([], {"mine": ["cuda.py:scan"]}), SERIES, tmp_path)
    assert (found["verdict"], found["cause"]) == ("unsupported" if cause else "error", cause)
