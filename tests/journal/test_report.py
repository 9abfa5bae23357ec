import json
import shutil
import time
from html.parser import HTMLParser
from pathlib import Path

import numpy as np
import pytest

from appliance.journal.reader import Limits
from appliance.journal.report.figures import Dimension
from appliance.records import Finding, InspectionResult, Result, Verdict

HOSTILE = '"><script>alert(1)</script><img src=x onerror=alert(2)>&amp;\udcff'


def limited(name, low, high):
    return json.dumps({"dimensions": {name: {"min_mm": low, "max_mm": high}}})


def measure(journal, values, name="body", first=1):
    for item, value in enumerate(values, first):
        journal.record(Result(item, InspectionResult(Verdict.PASS, dimensions={name: value})))


@pytest.fixture
def report(path, linesift, tmp_path):
    """report(*options) gives the figures and the page."""

    def write(*options):
        done = linesift("report", path, "--out", tmp_path / "report.html", "--json", *options)
        assert done.exit_code == 0, done.stderr
        return json.loads(done.stdout), Page((tmp_path / "report.html").read_text("utf-8"))

    return write


class Page(HTMLParser):
    def __init__(self, html):
        super().__init__()
        self.tags, self.attributes, self.texts = set(), set(), []
        self.feed(html)
        self.text = " | ".join(self.texts)

    def handle_starttag(self, tag, attributes):
        self.tags.add(tag)
        self.attributes |= {name for name, _ in attributes}
        assert not any("nan" in value.split(",") or "inf" in value.split(",") for _, value in attributes)

    def handle_data(self, data):
        self.texts.append(data)


def test_control_limits_are_those_of_the_nist_handbooks_flow_rates():
    """NIST/SEMATECH e-Handbook of Statistical Methods, 6.3.2.2."""
    rates = np.array([49.6, 47.6, 49.9, 51.3, 47.8, 51.2, 52.6, 52.4, 53.6, 52.1])
    dimension = Dimension("", "flow", Limits(None, None), 1)
    for some in np.split(rates, [1, 4]):
        dimension.add(some, np.zeros(len(some), int))
    assert (dimension.mean, 1.128 * dimension.sigma_within) == pytest.approx((50.81, 1.8778), abs=5e-5)
    assert dimension.control_limits == pytest.approx((45.8159, 55.8041), abs=5e-5)


def test_indices_are_those_of_the_nist_handbooks_capability_example(start, report):
    """6.1.6: limits of 8 and 20, a mean of 16 and a deviation of 2 give 1.0 and 0.6667."""
    journal = start(station=limited("body", 8, 20))
    measure(journal, [14, 16, 18])
    journal.use("cartridge", "abc", job=2)
    measure(journal, [16 - 1.128, 16 + 1.128], first=4)
    journal.close()
    figures, page = report()
    overall, within = figures["dimensions"]
    assert (overall["pp"], overall["ppk"]) == pytest.approx((1, 0.6667), abs=5e-5)
    assert (within["cp"], within["cpk"]) == pytest.approx((1, 0.6667), abs=5e-5)
    assert page.text.count("1.00 | 0.67") == 2


def test_a_drifting_lot_of_several_pages_agrees_with_numpy(start, report):
    values = (28 + np.random.default_rng(0).normal(0, 0.002, 11_000) + np.linspace(0, 0.02, 11_000)).round(4)
    journal = start(station=limited("body", None, 28.02))
    for item, value in enumerate(values, 1):
        journal.use("cartridge", f"checksum {item // 300 % 2}")
        measure(journal, [value], first=item)
    while not journal.written:
        time.sleep(0.01)
    journal.close()
    (found,) = report()[0]["dimensions"]
    within = np.abs(np.diff(values)).mean() / 1.128
    assert (found["count"], found["above"], found["cp"]) == (11_000, (values > 28.02).sum(), None)
    assert (found["sigma_overall_mm"], found["sigma_within_mm"]) == pytest.approx((values.std(ddof=1), within))
    assert found["cpk"] == pytest.approx((28.02 - values.mean()) / (3 * within))


@pytest.mark.parametrize("values", [[9.6], [9.6] * 400])
def test_no_scatter_gives_no_index(start, report, values):
    journal = start(station=limited("body", 9, 10))
    measure(journal, values)
    journal.close()
    (found,) = report()[0]["dimensions"]
    assert [found[index] for index in ("cp", "cpk", "pp", "ppk")] == [None] * 4


def test_a_lot_has_only_its_own_product_and_the_challenges_round_it(start, report):
    journal, now = start(lot="before"), time.monotonic()
    dent, mark = Finding("dent", 0.9), Finding("accepted mark", 0.6)
    journal.record(Result(1, InspectionResult(Verdict.REJECT, "stain", (Finding("stain", 0.9),))), triggered=now - 9)
    journal.lot = "A"
    journal.use("cartridge", "abc")
    journal.record(Result(2, InspectionResult(Verdict.PASS, score=0.1)), triggered=now - 8)
    journal.record(Result(3, InspectionResult(Verdict.REJECT, "dent", (dent, mark), 0.9)), triggered=now - 7)
    journal.record(Result(4, InspectionResult(Verdict.REJECT, "dent", (dent,), 0.9)), triggered=now - 6, sample="d-1")
    journal.gap(5, 6, "unheard", since=now - 5)
    for item in (7, 8):
        journal.record(Result(item, InspectionResult.fault(f"late by {item} ms")), triggered=now - 4)
    journal.event("challenge failed", "missed d-1")
    journal.close()
    figures, page = report("--lot", "A")
    counts = [figures[key] for key in ("items", "pass", "reject", "fault", "yield", "gaps", "causes")]
    assert counts == [4, 1, 1, 2, 0.25, 1, {"dent": 1}]
    for text in ("late by # ms | fault | 2 | 50.00%", "1-5 to 1-6 | unheard", "challenge failed. missed d-1"):
        assert text in page.text
    assert "stain" not in page.text
    assert report("--since", "1h")[0]["items"] == 5


def test_users_text_stays_text(start, report):
    name = HOSTILE[:-1]
    journal = start(station=limited(name, 9, 10), lot="")
    journal.lot = HOSTILE
    journal.use(name, name, job=name)
    finding = Finding(name, 0.9)
    journal.record(Result(1, InspectionResult(Verdict.REJECT, name, (finding,), 0.9, {name: 9.5})))
    journal.event("challenge failed", HOSTILE, HOSTILE)
    journal.gap(2, 2, HOSTILE)
    journal.record(Result(3, InspectionResult.fault(HOSTILE)), triggered=time.monotonic() + 1)
    journal.close()
    _, page = report("--lot", HOSTILE)
    assert not page.tags & {"script", "img"} and "onerror" not in page.attributes
    assert page.text.count(name) >= 12


def test_nothing_to_report_is_said_so_and_writes_no_file(start, path, linesift, tmp_path):
    start().close()
    done = linesift("report", path, "--lot", "A", "--out", tmp_path / "report.html")
    assert done.exit_code == 2 and "no item of that lot" in done.stderr and not (tmp_path / "report.html").exists()
    assert "station's own file" in linesift("report", path, "--out", path).stderr


@pytest.mark.parametrize("version", [1, 2])
def test_released_journals_are_reported(linesift, tmp_path, version):
    shutil.copytree(Path(__file__).parents[1] / f"released/journal-{version}", tmp_path, dirs_exist_ok=True)
    journal = tmp_path / "journal.db"
    figures = json.loads(linesift("report", journal, "--out", tmp_path / "report.html", "--json").stdout)
    assert figures.items() >= json.loads(linesift("journal", journal, "--summary", "--json").stdout).items()
