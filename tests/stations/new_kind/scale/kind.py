from functools import partial

from appliance.errors import InputError
from appliance.messages import Status
from appliance.records import InspectionResult, Result, Verdict
from appliance.runtime.kind import StationKind, SustainedRate


class WeightInspector:
    name = checksum = "limit"
    simulated = False
    cautions = ()

    def __init__(self, config):
        self._most_g = config.most_g

    def __call__(self, weight_g):
        return InspectionResult(Verdict.PASS if weight_g <= self._most_g else Verdict.REJECT)

    def follow(self, previous):
        pass


class ScaleDriver:
    job = 0
    next_item = 1
    idle = True

    def __init__(self, station):
        self._station = station

    def interlocks(self):
        return ()

    def start(self):
        recipe = self._station.recipe
        for weight_g in recipe.config.weights_g:
            self._station.inspector_thread.submit(partial(recipe.inspectors[0], weight_g), self._record, 1)

    def _record(self, inspection):
        station = self._station
        if reason := station.interlocks.withheld(0, self.next_item):
            inspection = InspectionResult.fault(reason)
        station.publisher.record(station.recipe, 0, Result(self.next_item, inspection), None, station.clock())
        self.next_item += 1

    def step(self):
        return Status("scale", state="ready")

    def execute(self, command):
        raise InputError(f"a scale takes no order to {command.verb}.")

    def _nothing(self, *_):
        pass

    show = finish = activate = _nothing


KIND = StationKind(
    open_inspectors=lambda config: {0: WeightInspector(config)},
    open_for_samples=lambda config, job: WeightInspector(config),
    warm_up=lambda *_: {0: 0.0},
    check_timing=lambda *_: {0: 0.0},
    check=lambda config: [f"limit: {config.most_g:g} g"],
    sustained_rate=lambda *_: SustainedRate(120, 0.5, "a weight settles in 0.5 s"),
    check_shadow=lambda config: "",
    driver=ScaleDriver,
)
