import re
from typing import get_args

from rnnbench.dashboard import terms

from rnnbench.cases.series import METRICS
from rnnbench.history.findings.finding import Kind
from rnnbench.recurrences.built_in import FORMS
from rnnbench.recurrences.cells import CELLS
from rnnbench.units import metric_words
from rnnbench.variants.registry import VARIANTS
from rnnbench.verdicts import STORED_VERDICTS, Cause
from tests.shell import ROOT

PAGE = (ROOT / "docs/terms.md").read_text()


def test_every_name_that_rnnbench_stores_has_a_meaning():
    assert {*STORED_VERDICTS, *map(metric_words, METRICS)} <= terms.TERMS.keys()
    assert set(get_args(Kind)) == terms.KINDS.keys()
    assert set(get_args(Cause)) == terms.CAUSES.keys()
    assert {*CELLS, *FORMS} == terms.CELLS.keys()
    assert {*VARIANTS, *(form for own in FORMS.values() for form in own)} <= terms.VARIANTS.keys()


def test_the_page_of_terms_says_what_the_hovers_say():
    listed = dict(re.findall(r"^\| ([a-z ]+) \| (.+) \|$", PAGE, re.MULTILINE))
    assert listed == terms.TERMS


def test_it_links_to_the_pages_that_have_the_other_names():
    pages = re.findall(r"\]\(([\w-]+\.md)", PAGE)
    text = "".join((ROOT / "docs" / name).read_text() for name in pages)
    names = [*terms.KINDS, *terms.CAUSES, *terms.CELLS, *terms.VARIANTS]
    assert [name for name in names if name not in text] == []
