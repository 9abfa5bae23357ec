"""Runs one scene between the Aravis source and Aravis's fake camera, and prints what happened as JSON.

test_aravis.py starts this inside a network namespace that has nothing but loopback.
"""

import ctypes
import json
import queue
import socket
import subprocess
import sys
import threading
import time
from contextlib import contextmanager

import numpy as np

from appliance.io.cameras.aravis import AravisCamera, AravisSettings
from appliance.io.cameras.genicam import LIBRARY
from appliance.io.events import BadFrame, CameraState
from appliance.records import Frame
from tests.io.cameras import gige_camera

PATIENCE_S = 60
SIZE = {"Width": 96, "Height": 64}
FREE_RUNNING = {"TriggerMode": "Off"}
TRIGGER_MODE, TRIGGER_SOURCE = 0x300, 0x304
P = ctypes.c_void_p
Fill = ctypes.CFUNCTYPE(None, P, P, ctypes.c_uint32, ctypes.c_uint32, ctypes.c_uint32)


class Watched:
    def __init__(self, **settings):
        self.camera = AravisCamera(AravisSettings(type="aravis", host="127.0.0.1", **settings))
        self.events = queue.Queue()

    def __enter__(self):
        self.thread = threading.Thread(target=self.camera.serve, args=(self.events.put,), daemon=True)
        self.thread.start()
        return self

    def __exit__(self, *_):
        self.camera.close()
        self.thread.join(PATIENCE_S)
        assert not self.thread.is_alive()

    def next(self, kind, wanted=lambda event: True):
        deadline = time.monotonic() + PATIENCE_S
        while True:
            event = self.events.get(timeout=max(deadline - time.monotonic(), 0))
            if isinstance(event, kind) and wanted(event):
                return event

    def ready(self):
        return self.next(CameraState, lambda state: not state.fault_reason)

    def failed(self):
        return self.next(CameraState, lambda state: "failed" in state.fault_reason)

    def picture(self):
        """The fake camera is slow to notice a new stream, and a busy machine can lose a packet."""
        for _ in range(20):
            fired = time.monotonic()
            self.camera.fire()
            try:
                if isinstance(event := self.events.get(timeout=2), Frame):
                    return event, fired
            except queue.Empty:
                pass
        raise TimeoutError


@contextmanager
def fake_process(*words):
    process = subprocess.Popen(["arv-fake-gv-camera-0.8", "-i", "127.0.0.1", *words], stdout=subprocess.DEVNULL)
    try:
        yield
    finally:
        process.kill()
        process.wait()


def fake_here():
    library = ctypes.CDLL(LIBRARY)
    for name in ("arv_gv_fake_camera_new", "arv_gv_fake_camera_get_fake_camera", "arv_buffer_get_data"):
        getattr(library, name).restype = P
    return library, P(library.arv_gv_fake_camera_get_fake_camera(P(library.arv_gv_fake_camera_new(b"127.0.0.1", b"1"))))


def pixels():
    """Our own bytes through the fake camera, with the exposure and gain that it was set to."""
    library, fake = fake_here()
    sent, exposures = np.random.default_rng(0).integers(0, 256, (64, 96), np.uint8), []

    @Fill
    def fill(buffer, _data, exposure_us, gain, _format):
        exposures.append((exposure_us, gain))
        ctypes.memmove(library.arv_buffer_get_data(P(buffer), None), sent.ctypes.data, sent.size)

    library.arv_fake_camera_set_fill_pattern(fake, fill, None)
    with Watched(trigger="software", features=SIZE | {"GainRaw": 3}) as watched:
        watched.camera.expose(250)
        state, seen, frames = watched.ready(), [], []
        for exposure in (250, 900, None):
            watched.camera.expose(exposure)
            frames.append(watched.picture())
            seen.append(exposures[-1])
    return {
        "simulated": state.simulated,
        "same": all(np.array_equal(frame.pixels, sent) for frame, _ in frames),
        "exposures": seen,
        "in_order": all(fired - 0.01 <= frame.captured <= frame.received for frame, fired in frames),
    }


def wired():
    """The fake camera has no input line, so all that can be seen is that it is armed and waits."""
    (library, fake), mode, source = fake_here(), ctypes.c_uint32(), ctypes.c_uint32(9)
    with Watched(features=SIZE) as watched:
        watched.ready()
        watched.camera.fire()
        time.sleep(0.5)
        library.arv_fake_camera_read_register(fake, TRIGGER_MODE, ctypes.byref(mode))
        library.arv_fake_camera_read_register(fake, TRIGGER_SOURCE, ctypes.byref(source))
        return {"quiet": watched.events.empty(), "armed": mode.value, "line": source.value}


def untriggered():
    with fake_process():
        watched = Watched()
        watched.camera = AravisSettings(type="aravis", host="127.0.0.1", features=SIZE).untriggered().open()
        with watched:
            watched.ready()
            return {"shape": watched.picture()[0].pixels.shape}


def wrap():
    with fake_process(), Watched(features=SIZE | FREE_RUNNING | {"AcquisitionFrameRate": 100}) as watched:
        watched.ready()
        ids = [watched.next(Frame | BadFrame).id]
        while not 3 <= ids[-1] < 100:
            ids.append(watched.next(Frame | BadFrame).id)
    return {"ids": ids}


def unplug():
    with Watched(trigger="software", features=SIZE) as watched:
        absent = watched.failed().fault_reason
        with fake_process():
            watched.ready()
            watched.picture()
        watched.failed()
        watched.camera.fire()
        with fake_process():
            watched.ready()
            time.sleep(0.5)
            stale = not watched.events.empty()
            return {"absent": absent, "stale": stale, "shape": watched.picture()[0].pixels.shape}


def lossy():
    with fake_process("-r", "20"), Watched(features=FREE_RUNNING) as watched:
        return {"reason": watched.next(BadFrame).reason}


def refused():
    with fake_process(), Watched(features={"NoSuchFeature": 1}) as watched:
        return {
            "fault_reason": watched.next(CameraState, lambda state: "NoSuchFeature" in state.fault_reason).fault_reason
        }


def connect(exposure_us=None, **settings):
    """What became of one connection: its fault reason, or a picture."""
    with Watched(trigger="software", **settings) as watched:
        watched.camera.expose(exposure_us)
        state = watched.next(CameraState, lambda state: "connecting" not in state.fault_reason)
        return state.fault_reason or watched.picture()[0].pixels


def reopened():
    gige_camera.Camera()
    return {"shapes": [connect().shape for _ in range(2)]}


def features():
    camera = gige_camera.Camera()
    groups = [
        {"OffsetX": 0, "OffsetY": 1, "Width": "016", "ReverseX": 1, "TimestampReset": True},
        {"LineSelector": "Line1", "LineInverter": True},
        {"LineSelector": "Line2", "LineInverter": 0},
        {"TriggerSelector": "AcquisitionStart"},
    ]
    camera.registers.update(OffsetX=4, LineInverter1=1)
    connect(1010, gain_db=2.5, features=groups)
    return camera.registers


def refusals():
    gige_camera.Camera()
    mistakes = {
        "refused": {"features": {"OffsetX": 9999}},
        "rounded": {"features": {"Width": 18}},
        "word": {"features": {"OffsetX": "left"}},
        "entry": {"features": {"LineSelector": "Line9"}},
        "format": {"features": {"PixelFormat": "YUV411Packed"}},
        "exposure": {"exposure_us": 20},
        "gain": {"gain_db": 30},
    }
    return {name: connect(**settings) for name, settings in mistakes.items()}


def raw_gain():
    camera = gige_camera.Camera(gain="GainRaw")
    camera.registers["GainRaw"] = 500
    reason = connect(gain_db=6)
    untouched = camera.registers["GainRaw"]
    connect(gain_db=0)
    return {"reason": reason, "raw": [untouched, camera.registers["GainRaw"]]}


def colour():
    """A camera with no Mono8 and with padded rows, which looks at something orange."""
    gige_camera.Camera(row_padding=8)
    chosen = [{}, *({"PixelFormat": name} for name in ("BayerRG12Packed", "RGB8Packed"))]
    pictures = [connect(features=features) for features in chosen]
    return {"colours": [np.unique(picture.reshape(-1, 3), axis=0).tolist() for picture in pictures]}


if __name__ == "__main__":
    assert [name for _, name in socket.if_nameindex()] == ["lo"], "run this in a namespace of its own"
    print(json.dumps(globals()[sys.argv[1]]()))
