import base64
import dataclasses
import io
from html.parser import HTMLParser
from xml.etree import ElementTree

import pytest
from rich.console import Console

from gramian._bench import store
from gramian._bench.report.page import render
from gramian._bench.report.table import print_run
from tests.bench.samples import VERSION_1, add, problem

ODD_NAME = "<b id=odd>[red]$x_$.npy"


class Page(HTMLParser):
    def __init__(self, html):
        super().__init__()
        self.text, self.attributes = "", []
        self.feed(html)

    def handle_starttag(self, tag, attributes):
        self.attributes += attributes

    def handle_data(self, data):
        self.text += data

    @property
    def charts(self):
        encoded = (src.removeprefix("data:image/svg+xml;base64,") for src in self.values("src"))
        return [base64.b64decode(text, validate=True).decode() for text in encoded]

    def values(self, *names):
        return [value for name, value in self.attributes if name in names]


@pytest.fixture(scope="module")
def page():
    return Page(render(store.load(VERSION_1)))


def printed(run, width=80):
    console = Console(file=io.StringIO(), width=width)
    print_run(run, console)
    return console.file.getvalue()


def test_the_report_opens_with_findings_and_shows_both_machines(page):
    sections = ["findings", "n", "d", "map", "error", "memory", "auto"]
    assert page.values("id") == [*sections, "points", "sparse", "features", "cases", "machines"]
    assert "Example GPU was" in page.text
    assert any("alone right" in svg for svg in page.charts)
    assert "PyKeOps: absent" in page.text
    assert "the process ended with signal 11" in page.text


def test_the_report_needs_nothing_but_itself(page):
    assert {link[1:] for link in page.values("href")} <= set(page.values("id"))
    assert len(page.values("src")) >= 8
    for svg in page.charts:
        assert ElementTree.fromstring(svg).tag.endswith("svg")


def test_a_report_does_not_depend_on_the_machine_that_renders_it(page, no_compiler):
    assert Page(render(store.load(VERSION_1))).attributes == page.attributes
    assert "(numpy)" not in page.text


def test_the_numpy_engine_is_named_beside_the_compiled_one(run):
    for d in (2, 4):
        add(run, problem(d=d), auto=2)
        add(run, problem(d=d), engines=["compiled"], auto=1)
    text = Page(render([run])).text
    assert (text.count("auto (numpy)"), text.count("auto (compiled)")) == (2, 0)
    assert all(f"{name} engine" in printed(run, width=200) for name in ("numpy", "compiled"))


def test_a_run_stopped_before_its_first_case_has_a_report(run):
    assert "Nothing has been measured yet." in render([run])


def test_a_files_name_stays_text(run):
    add(run, problem(data=ODD_NAME), auto=1, cdist=2)
    page = Page(render([run]))
    assert "odd" not in page.values("id")
    assert ODD_NAME in page.text
    assert ODD_NAME in printed(run, width=200)


def test_the_widest_row_fits_80_columns(run):
    widest = problem(n=262144, m=262144, d=8192)
    add(run, widest, ["expansion"], expansion=0.0123, cdist=0.0456, auto=0.0789, sklearn=0.1)
    (row,) = (line for line in printed(run).splitlines() if line.startswith("262144 "))
    assert (
        " ".join(row.split()[1:])
        == "8192 12.3 ms !2e-3 45.6 ms 1e-7 78.9 ms 1e-7 1.27× ±10% sklearn"
    )


def test_the_terminal_gives_the_reason_for_each_missing_case():
    text = " ".join(printed(store.load(VERSION_1)[0]).split())
    assert "skipped: needs about 12.0 GB" in text
    assert "timeout: no result in 120 s" in text


def test_the_report_opens_with_one_chart_and_three_findings(run):
    add(run, problem(), ["numpy"], expansion=2, cdist=1, auto=1, numpy=3, **{"my:f": 5})
    opening = render([run]).partition("<nav>")[0]
    assert (opening.count("<img"), opening.count("<li>")) == (1, 3)
    (svg,) = Page(opening).charts
    assert all(text in svg for text in ("expansion", "2.00×", "my:f", "5.00×"))


@pytest.mark.parametrize("digest", ["aaaaaaaa", "bbbbbbbb"])
def test_files_of_one_name_are_one_problem_only_with_the_same_contents(run, digest):
    add(run, problem(data="X.npy"), auto=1)
    run.datasets = {"X.npy": "aaaaaaaa"}
    text = Page(render([run, dataclasses.replace(run, datasets={"X.npy": digest})])).text
    same = digest == "aaaaaaaa"
    assert ("both solved" in text) == same
    assert ("X.npy #aaaaaa data" in text and "X.npy #bbbbbb data" in text) != same


def test_the_tolerance_study_shows_time_against_n_and_error(run, tmp_path):
    for n, tolerance in (100, 1e-6), (1000, 1e-6), (1000, 1e-3):
        fields = {"study": "tolerance", "operation": "product", "tolerance": tolerance}
        add(run, problem(n=n, m=n, **fields), auto=n**2 / 1e6, tolerance=n / 1e4, finufft=n / 1e3)
    store.save([run], tmp_path)
    (run,) = store.load(tmp_path)
    page, table = Page(render([run])), printed(run)
    assert "tolerance" in page.values("id")
    assert "RBF product within 1e-06 on normal data, d = 3" in page.text
    assert "RBF product on normal data, 1000×1000" in page.text
    opening = page.text.partition("All findings")[0]
    assert "as fast as FINUFFT" in opening
    assert "Nothing was measured" not in page.text
    assert {link[1:] for link in page.values("href")} == set(page.values("id"))
    assert all(text in table for text in ("within 0.001", "finufft", "10×"))
