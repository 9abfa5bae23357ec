"""The cameras that a line's station file can name."""

from typing import Annotated

from pydantic import Field

from appliance.sources.aravis import AravisSettings
from appliance.sources.frame_socket import SocketSettings
from appliance.sources.opencv import OpenCvSettings

CameraSettings = Annotated[SocketSettings | AravisSettings | OpenCvSettings, Field(discriminator="type")]
