import itertools
import random
from collections import Counter

from appliance.journal.reader import JournalReader, Search
from appliance.records import Finding, InspectionResult, Result, Verdict


def test_counts_agree_with_the_records_of_every_search(path, start):
    rng = random.Random(0)
    for items in (40, 0, 25):
        journal = start(lot=rng.choice("AB"))
        for item in rng.sample(range(1, items + 1), items):
            findings = tuple(Finding(label, 0.9) for label in ("dent", "stain") if rng.random() < 0.4)
            inspection = InspectionResult(rng.choice(list(Verdict)), "", findings)
            journal.record(Result(item, inspection), tag=rng.choice("xy"), sample=rng.choice([None, None, "good"]))
        journal.close()
    with JournalReader(path) as reader:
        everything = list(reader.records())
        for epoch, verdict, label, lot, tag, samples in itertools.product(
            (None, 1, 2, 3, 4), (None, *Verdict), (None, "dent"), (None, "B"), (None, "x"), (False, True)
        ):
            search = Search(None, None, epoch, verdict, label, lot, tag, samples)
            found = [
                record
                for record in everything
                if epoch in (None, record.epoch) and verdict in (None, record.verdict) and lot in (None, record.lot)
                if tag in (None, record.tag) and samples == bool(record.sample)
                if label in (None, *(finding.label for finding in record.findings))
            ]
            classes = Counter(f.label for record in found for f in record.findings if label in (None, f.label))
            assert +Counter(reader.counts(search)) == Counter(record.verdict for record in found), search
            assert reader.classes(search) == classes, search
            assert not samples or sorted(reader.records(search)) == sorted(found), search
