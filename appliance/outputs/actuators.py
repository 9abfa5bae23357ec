"""The outputs that a line's station file can name."""

from typing import Annotated

from pydantic import Field

from appliance.outputs.coils import CoilsSettings
from appliance.outputs.controller import ControllerSettings
from appliance.outputs.plc import PlcSettings

OutputSettings = Annotated[ControllerSettings | PlcSettings | CoilsSettings, Field(discriminator="type")]
