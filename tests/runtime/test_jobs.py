import json

import pytest
from pydantic import ValidationError

from appliance.journal.reader import JournalReader
from appliance.vision.inspector import open_inspectors
from appliance.vision.jobs import InspectionSettings
from tests.waiting import wait

CARTRIDGE = {"model": "cartridge", "subject": "cartridge", "without_outline": True}


def test_a_job_is_chosen_and_shown_by_its_name(stand_in_line, linesift):
    station = stand_in_line
    jobs = {2: CARTRIDGE | {"name": "9 mm Größe"}, 3: CARTRIDGE | {"name": "ferrule"}, 4: CARTRIDGE}
    station.edit(job_name="rifle", jobs=jobs, job="ferrule")
    station.start().part()
    assert "0 (rifle), 2 (9 mm Größe), 3 (ferrule), 4." in station.order("job", "Ferrule").text
    for job in ("9 mm Größe", "4", "rifle"):
        assert linesift("order", station.path, "job", job).exit_code == 0
        station.part()
    wait(lambda: station.live.job == 0)
    assert "0 (rifle)" in linesift("status", station.path).stdout
    assert json.loads(linesift("status", station.path, "--json").stdout)["job_names"]["3"] == "ferrule"
    assert "job 3 takes" in linesift("order", station.path, "recommission", "--job", "ferrule").stdout
    stamps = [(record.job, record.job_name) for record in station.stop()]
    assert stamps == [("3", "ferrule"), ("2", "9 mm Größe"), ("4", None), ("0", "rifle")]
    assert station.audited("job")[0][2] == "changed to job 2 (9 mm Größe)"
    with JournalReader(station.folder / "journal.db") as reader:
        assert [reader.job_number(job) for job in ("ferrule", "4")] == [3, 4]


def test_each_jobs_dimensions_reach_the_output_and_the_journal_with_their_limits(stand_in_line):
    station = stand_in_line
    own = {"overall": {"measure": "length", "max_mm": 8}, "rim": {"measure": "step", "zone": [1, 2]}}
    station.edit(
        dimensions={"body": {"measure": "diameter", "height_mm": 3}}, jobs={2: CARTRIDGE | {"dimensions": own}}
    )
    station.start().part()
    assert station.output.values_mm == [4] and station.order("job", "2").done
    station.part()
    assert station.output.values_mm == [7, 3]
    first, second = station.stop()
    assert (first.dimensions, second.dimensions) == ({"body": 4}, {"overall": 7, "rim": 3})
    with JournalReader(station.folder / "journal.db") as reader:
        assert reader.limits(second.setup) == {"overall": (None, 8), "rim": (None, None)}


@pytest.mark.parametrize(
    ("keys", "said"),
    [
        ({"job_name": "a", "jobs": {1: CARTRIDGE | {"name": "a"}}}, "two jobs are named 'a'"),
        ({"jobs": {1: CARTRIDGE | {"name": 308}}}, "not a number"),
        ({"job_name": "two\nlines"}, "one line"),
        ({"job": "washer"}, "no job washer to start with"),
    ],
)
def test_a_name_that_could_mean_two_jobs_or_none_is_refused(keys, said):
    with pytest.raises(ValidationError, match=said):
        InspectionSettings(**CARTRIDGE, **keys)


def test_a_job_is_inspected_with_its_own_views_or_else_the_top_levels():
    jobs = {1: CARTRIDGE, 2: CARTRIDGE | {"views": {"width": 1024, "height": 768}}}
    settings = InspectionSettings(**CARTRIDGE, views={"width": 512, "height": 256, "base": "top"}, jobs=jobs)
    views = [inspector.views for inspector in open_inspectors(settings, 1).values()]
    assert [(each.width, each.base) for each in views] == [(512, "top"), (512, "top"), (1024, "bottom")]
