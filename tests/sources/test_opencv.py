import queue
import threading
from contextlib import contextmanager

import cv2
import numpy as np
import pytest
from pydantic import ValidationError

from appliance.decide.events import CameraState
from appliance.sources.opencv import OpenCvCamera, OpenCvSettings


@contextmanager
def serving(camera, hear=lambda event: None):
    events = queue.Queue()
    thread = threading.Thread(target=camera.serve, args=(lambda event: (hear(event), events.put(event)),))
    thread.start()
    try:
        yield lambda: events.get(timeout=60)
    finally:
        camera.close()
        thread.join()


def test_a_trigger_gets_one_frame_and_never_one_already_on_its_way(tmp_path):
    video = cv2.VideoWriter(str(tmp_path / "belt.avi"), cv2.VideoWriter.fourcc(*"MJPG"), 200, (64, 48))
    for number in range(11):
        video.write(np.full((48, 64, 3), 20 * number, np.uint8))
    video.release()
    camera = OpenCvCamera(OpenCvSettings(type="opencv", device=tmp_path / "belt.avi"))
    with serving(camera, hear=lambda event: camera.fire()) as take:
        assert take().trouble and take() == CameraState(simulated=False)
        frames = [take() for _ in range(3)]
        assert "end of its file" in take().trouble
    assert [(frame.id, round(frame.pixels.mean() / 20)) for frame in frames] == [(1, 3), (2, 6), (3, 9)]
    assert not camera.has_identity and all(frame.captured < frame.received for frame in frames)


def test_an_absent_camera_is_trouble_and_no_crash(tmp_path):
    with serving(OpenCvCamera(OpenCvSettings(type="opencv", device=tmp_path / "video9"))) as take:
        take()
        assert "video9 cannot be opened" in take().trouble


def test_a_number_is_a_video_device_and_a_stream_is_refused():
    assert str(OpenCvSettings(type="opencv", device=2).device) == "/dev/video2"
    with pytest.raises(ValidationError, match="delay is unknown"):
        OpenCvSettings(type="opencv", device="rtsp://127.0.0.1/live")
