"""Loads a station file, and the kind that it names. No other kind is imported.

A kind's folder has `settings` (its `StationFile` and `TEMPLATE`), `wiring` (its `Wiring`) and `kind`.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from importlib import import_module
from pathlib import Path
from typing import TYPE_CHECKING, Literal

from pydantic import ConfigDict, Field

from appliance.errors import InputError
from appliance.journal.settings import JournalSettings
from appliance.process.resources import budget_threads
from appliance.runtime.common_settings import CommonSettings
from appliance.settings import LocalPath, NamedPath, Settings, load_yaml
from appliance.stations import KINDS

if TYPE_CHECKING:
    from appliance.inspector import Inspector
    from appliance.runtime.kind import StationKind
    from appliance.runtime.service import Service
    from appliance.runtime.settings import Sections
    from appliance.runtime.wiring import BaseWiring


class _Kind(Settings):
    model_config = ConfigDict(extra="ignore")
    kind: Literal[tuple(KINDS)]  # type: ignore[valid-type]


class _Head(_Kind, CommonSettings):
    model_config = ConfigDict(extra="ignore")


class _Place(Settings):
    model_config = ConfigDict(extra="ignore")
    path: LocalPath = JournalSettings().path


class _Address(Settings):
    model_config = ConfigDict(extra="ignore")
    journal: _Place = Field({})  # type: ignore[assignment]  # Checked like a given one, so its path is placed.


def journal_of(path: Path) -> Path:
    """Where the station's journal is. A mistake in any other key must not cut a running station off from orders."""
    return load_yaml(path, _Address).journal.path


def load_head(path: Path) -> CommonSettings:
    """The common keys alone."""
    return load_yaml(path, _Head)


def load_station(path: Path, named: list[NamedPath] | None = None) -> "Sections":
    """The whole file, as its kind's `StationFile`."""
    return load_yaml(path, import_module(f"appliance.stations.{load_head(path).kind}.settings").StationFile, named)


def load_for_service(path: Path) -> "Sections":
    """Applies the file's thread budget, and only then reads the sections whose packages bring thread pools."""
    budget_threads(load_head(path).threads)
    return load_station(path)


def load_wiring(path: Path) -> "BaseWiring":
    """The keys that name outputs alone."""
    return load_yaml(path, wiring_type(load_yaml(path, _Kind).kind))


def wiring_type(kind: str) -> "type[BaseWiring]":
    return import_module(f"appliance.stations.{kind}.wiring").Wiring


def kind_of(config: "Sections") -> "StationKind[Sections, Inspector]":
    return import_module(f"appliance.stations.{config.kind}.kind").KIND


def run_station(config: "Sections", service: "Service") -> None:
    from appliance.runtime.station import Station

    Station(kind_of(config), config, service, load_station).run()


@contextmanager
def naming(path: Path) -> Iterator[None]:
    """Puts the station file's name on a refusal that came from code which does not know it."""
    try:
        yield
    except InputError as error:
        if str(error).startswith(str(path)):
            raise
        raise InputError(f"{path}: {error}") from None


def template(kind: str) -> str:
    """A commented station file that loads as it is."""
    return import_module(f"appliance.stations.{kind}.settings").TEMPLATE
