"""The keys of a line's station file that name its outputs, and the outputs that they can name."""

from typing import Annotated

from pydantic import Field

from appliance.io.module import Safeguards
from appliance.io.terminals import Terminals
from appliance.runtime.wiring import BaseWiring
from appliance.stations.line.belt import BeltSettings
from appliance.stations.line.outputs.coils import CoilsSettings
from appliance.stations.line.outputs.controller import ControllerSettings
from appliance.stations.line.outputs.plc import PlcSettings

OutputSettings = Annotated[ControllerSettings | PlcSettings | CoilsSettings, Field(discriminator="type")]


class Wiring(BaseWiring):
    belt: BeltSettings
    output: OutputSettings

    def terminals(self) -> Terminals:
        return self.output.terminals(self.tower)

    def safeguards(self) -> Safeguards:
        return self.output.safeguards(self.belt, self.tower)
