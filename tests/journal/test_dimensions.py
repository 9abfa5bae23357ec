import csv
import io
import json

import pytest

from appliance.journal.image_store import ImageStore
from appliance.journal.reader import JournalReader, Limits
from appliance.records import InspectionResult, Result, Verdict
from appliance.web.mqtt import Outbox

STATION = {
    "dimensions": {"body": {"min_mm": 9.55, "max_mm": 9.7}},
    "jobs": {"2": {"dimensions": {"length": {"min_mm": None, "max_mm": 28.1}, "body": {"min_mm": 8, "max_mm": 9}}}},
}


@pytest.fixture
def gauged(path, start):
    journal = start(station=json.dumps(STATION))
    journal.use("cartridge", "abc", job=0)
    journal.record(Result(1, InspectionResult(Verdict.PASS, dimensions={"body": 9.652})))
    journal.use("cartridge", "abc", job=2)
    journal.record(Result(2, InspectionResult(Verdict.REJECT, "length", dimensions={"length": 28.2, "body": 8.5})))
    journal.record(Result(3, InspectionResult.fault("dark")))
    journal.gap(4, 5, "unheard")
    journal.close()
    return path


def test_a_record_has_its_values_and_its_setup_the_limits_of_its_job(gauged):
    with JournalReader(gauged) as reader:
        first, second, third = reader.records()
        assert (first.dimensions, third.dimensions) == ({"body": 9.652}, {})
        assert reader.limits(first.setup) == {"body": Limits(9.55, 9.7)}
        assert reader.limits(second.setup) == {"length": Limits(None, 28.1), "body": Limits(8, 9)}


def test_mqtt_sends_them(gauged):
    with JournalReader(gauged) as reader, ImageStore(gauged, create=True) as store:
        bodies = [message.body for message in Outbox(reader, store).waiting() if "item" in message.body]
    assert [body["dimensions"] for body in bodies] == [{"body": 9.652}, {"length": 28.2, "body": 8.5}, {}]


def test_the_command_prints_them_in_every_form(gauged, linesift):
    assert "length=28.2000 body=8.5000" in linesift("journal", gauged).stdout
    assert json.loads(linesift("journal", gauged, "--json").stdout.splitlines()[0])["dimensions"] == {"body": 9.652}
    text = linesift("journal", gauged, "--csv", "--semicolons").stdout_bytes.decode("utf-8-sig")
    columns = [(row["body_mm"], row["length_mm"]) for row in csv.DictReader(io.StringIO(text), delimiter=";")]
    assert columns == [("9,6520", ""), ("8,5000", "28,2000"), ("", ""), ("", "")]
