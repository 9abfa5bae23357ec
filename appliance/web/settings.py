"""The station file's `web` section. It holds no secret: the station file is kept with every record."""

from ipaddress import ip_address
from typing import Annotated

from pydantic import Field, IPvAnyAddress, StringConstraints

from appliance.settings import LocalPath, Settings

USUAL_PORT = 8470

WEB_TEXT = f"""
# web:                  # the status page, the JSON API and /metrics; 'linesift page FILE' prints the address
#   listen: 127.0.0.1   # beyond loopback, even looking needs a token
#   port: {USUAL_PORT}          # if left out and taken, a free one is used
"""

HostName = Annotated[str, StringConstraints(pattern=r"^[A-Za-z0-9]([A-Za-z0-9._-]*)$", max_length=253, to_lower=True)]


class WebSettings(Settings):
    enabled: bool = True
    listen: IPvAnyAddress = ip_address("127.0.0.1")
    port: int | None = Field(None, ge=0, le=65535)
    names: tuple[HostName, ...] = Field((), max_length=32)
    token_file: LocalPath | None = None
