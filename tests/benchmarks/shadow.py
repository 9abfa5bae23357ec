"""What a shadow candidate costs a line's verdicts: `python tests/benchmarks/shadow.py [PARTS_A_MINUTE] [ITEMS]`."""

import json
import sys
import tempfile
from pathlib import Path

from appliance.journal.shadow import report
from appliance.sim.running import Running
from appliance.sim.scorecard import score

rate, items = (int(word) for word in [*sys.argv[1:], *("240", "120")[len(sys.argv) - 1 :]])
for sections in ({}, {"shadow": {"model": "cartridge"}}) * 2:  # In turns, to show how much is the box's own noise.
    with tempfile.TemporaryDirectory() as folder:
        with Running("line", Path(folder), sections, rate=rate, items=items) as plant:
            card = score(plant.finish(all_items=True))
        found = report(plant.journal)
    shadow = found and {"judged": found.judged, "not_judged": found.not_judged}
    print(json.dumps({"shadow": shadow, "rate": rate} | {key: card[key] for key in ("faults", "latency_ms")}))
