"""linesift: source -> views -> detector -> rules -> verdict -> outputs."""

import os

# Libraries read these once, as they are imported, so they are set before any module of ours can import one.
os.environ["ORT_DISABLE_TELEMETRY"] = "1"  # the box talks only to what its station file names
os.environ.setdefault("OMP_WAIT_POLICY", "PASSIVE")  # an idle pool that spins starves the pool that has work
os.environ.setdefault("OPENBLAS_THREAD_TIMEOUT", "4")  # the same
os.environ.setdefault("OPENCV_IO_MAX_IMAGE_PIXELS", str(200_000_000))  # refused from the header, before decoding
os.environ.setdefault("OPENCV_LOG_LEVEL", "SILENT")  # our own messages name the file and the cure
