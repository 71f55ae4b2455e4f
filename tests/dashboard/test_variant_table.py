import pytest
from rnnbench.dashboard.variant_page import variant_page

from rnnbench.history.variant_table import VariantTable
from tests.histories import entry


def row(variant, speedup, error=1e-7, verdict="ok", cause=None, noise=0.01, later=None):
    own = entry(f"model/{variant}/tagger/float32/cpu", verdict=verdict, cause=cause)
    timed = {"value": 1e-3 / speedup, "speedup": {"ratio": speedup, "noise": noise}}
    own["metrics"] = {"inference_time": timed, "output_error": {"value": error}}
    return own | {"stream": [error] * 9 + [later or error]}


EAGER, ONNX = row("eager", 1, noise=0), row("onnxruntime", 1.6)
INT8 = row("int8", 3, 0.02, "convention", "reduced-precision", later=0.1)


@pytest.mark.parametrize(
    ("rows", "said"),
    [
        ([ONNX, row("mine", 9, 0.5, "wrong")], "Take onnxruntime: 1.60× the speed"),
        ([ONNX, INT8], "grows to 1.0e-01, if you can afford that error, and else onnxruntime"),
        ([ONNX, INT8 | {"cause": "within-budget"}], "Take int8"),
        ([row("native", 1.3, noise=0.2), row("compiled", 1.03)], "Keep eager"),
    ],
)
def test_one_sentence_says_which_to_take(rows, said):
    assert said in VariantTable.of([EAGER, *rows]).advice


def test_one_that_failed_while_it_was_timed_is_not_acceptable():
    failed = ONNX | {"metrics": {"inference_time": {"verdict": "error", "reason": "it died"}}}
    last = VariantTable.of([failed, EAGER]).rows[-1]
    assert (last.variant, last.verdict, last.reason) == ("onnxruntime", "error", "it died")


def test_the_page_draws_offline_and_a_users_text_stays_text(tmp_path, page):
    hostile = row("mine", 2, 0.5, "wrong") | {"reason": "<img src=x> | [a](b)", "budget": 0.05}
    table = VariantTable.of([EAGER | {"budget": 0.05}, INT8 | {"budget": 0.05}, hostile])
    assert "&lt;img src=x&gt; \\| \\[a\\]" in table.text(markdown=True)
    (tmp_path / "page.html").write_text(variant_page("<i>model.py:example", table))
    page.goto((tmp_path / "page.html").as_uri())
    page.wait_for_selector(".scatterlayer .point")
    assert page.locator(".js-plotly-plot").first.locator(".scatterlayer .point").count() == 3
    assert "<img src=x>" in page.inner_text("main") and "budget" in page.inner_text(
        ".js-plotly-plot"
    )
