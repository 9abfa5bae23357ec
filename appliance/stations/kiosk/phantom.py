"""The one way that a kiosk's scan reaches a disk: of a phantom, a plate or an empty booth, never of the public.

- The maintenance input must be on from before the scan until after it.
- The station must be stopped. Its journal's lock proves that, and the journal records that a scan was saved.
- No output is ever turned on, so the door stays locked.
"""

import threading
import time
from contextlib import ExitStack, closing
from datetime import UTC, datetime
from pathlib import Path

import numpy as np

from appliance.errors import InputError
from appliance.images import write_image
from appliance.imaging import Aperture, Scan, plan, save_scan
from appliance.imaging.body import SENSOR, SUBJECT, body_pictures, echo_weights, viewpoints
from appliance.journal.writer import Journal
from appliance.learn.datasets.folder import ORIGIN, write_origin
from appliance.settings import load_yaml
from appliance.stations.kiosk.array import ArrayLink, ScanError
from appliance.stations.kiosk.booth import Booth
from appliance.stations.kiosk.channels import Channels
from appliance.stations.kiosk.settings import StationFile
from appliance.vision.detect.bundle import Origin
from appliance.vision.zones import SIDES, picture_name
from firmware_io.modbus import ModbusError

WATCH_ROWS = 16


def record_phantom(config: StationFile, out: Path) -> list[Path]:
    """Takes one scan. For each panel it saves the raw echoes, and the pictures that the detector would be given."""
    if config.booth.inputs.maintenance is None:
        raise InputError("a scan is saved only with the maintenance switch on. Wire one to booth.inputs.maintenance.")
    aperture, grid = config.scanner.layout()
    channels = Channels(config.calibration, aperture)
    name = f"{datetime.now(UTC):%Y%m%dT%H%M%S.%f}"[:-3]
    with ExitStack() as stack:
        journal = stack.enter_context(closing(Journal(config.journal, config.name, "kiosk", config.model_dump_json())))
        booth = stack.enter_context(closing(Booth(config.booth)))
        link = stack.enter_context(closing(ArrayLink(config.array, aperture)))
        try:
            echoes = _scan(booth, link, aperture, 2 * config.array.silence_s)
        except (ModbusError, ScanError) as error:
            raise InputError(f"nothing was saved: {str(error).rstrip('.')}.") from None
        origin = Origin(sensor=SENSOR, subject=SUBJECT, mm_per_px=1000 * grid.y.step, simulated=link.simulated)
        if (out / ORIGIN).exists() and load_yaml(out / ORIGIN, Origin) != origin:
            raise InputError(
                f"nothing was saved: {out} holds scans of another kind or scale, and this array is "
                f"{'simulated' if link.simulated else 'real'}. Name a new folder."
            )
        journal.event("phantom", f"scan {name} saved in {out}")
    write_origin(out, origin)
    reconstructor = plan(aperture, grid, config.scanner.method, config.scanner.window, config.threads)
    saved = []
    for side, echo in enumerate(echoes):
        saved.append(out / f"{name}-{SIDES[side]}.npz")
        save_scan(saved[-1], Scan(echo, aperture))
        corrected = np.stack([channels.correct(side, row) for row in echo]) * echo_weights(aperture)
        for view, picture in enumerate(body_pictures(reconstructor.form(corrected), viewpoints(aperture, grid))):
            saved.append(out / f"{name}-{picture_name(side, view)}.png")
            write_image(saved[-1], picture.pixels, origin.simulated)
    return saved


def _scan(booth: Booth, link: ArrayLink, aperture: Aperture, patience_s: float) -> np.ndarray:
    _require_maintenance(booth)
    threading.Thread(target=link.serve, name="array", daemon=True).start()
    deadline = time.monotonic() + patience_s
    while link.fault_reason and time.monotonic() < deadline:
        time.sleep(0.02)
    echoes = np.empty((len(SIDES), *aperture.shape), np.complex64)
    for row in link.start(time.monotonic()):
        echoes[row.panel, row.row] = row.echo
        if row.row % WATCH_ROWS == 0:
            _require_maintenance(booth)
    _require_maintenance(booth)
    return echoes


def _require_maintenance(booth: Booth) -> None:
    booth.read()
    if not booth.is_on("maintenance"):
        raise ScanError("the maintenance switch is off. See that nobody is in the booth, and turn it on")
