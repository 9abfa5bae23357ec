"""Times bundles from pixels to boxes, beside YOLO26n's network alone on the same input size and threads.

With --data, it also scores each evaluation bundle on its set's `val`, and times it there beside YOLO26n at 640.
"""

import argparse
import subprocess
import tempfile
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np

from appliance.images import read_image
from appliance.imaging.baseline import best_seconds
from appliance.learn.datasets.folder import read_held_out
from appliance.learn.report import table
from appliance.learn.scoring import look, resampled, score
from appliance.vision.detect.bundle import load_bundle
from appliance.vision.detect.detector import Detector

HERE = Path(__file__).parent
MODELS = HERE.parents[1] / "models"
JOBS = [("cartridge", (384, 2048)), ("body", (608, 608, 3)), ("evaluation/pmmw", (631, 284, 3))]
RUNS, TIMED_IMAGES = 30, 20
SETS = {
    "steel": ("neu-det", "mAP50", 0.758),
    "sixray": ("sixray", "mAP50", 0.834),
    "xray10": ("xray10", "mAP50", 0.553),
    "tile": ("magnetic-tile", "AUROC", 0.970),
    "pmmw": ("pmmw", "gun AP50", 0.966),
}
"""Each bundle's folder and measure, and YOLO26n's recorded score on `val`. Training the peer again takes a GPU:
Ultralytics 8.4.190, from COCO weights, 100 epochs at 640 (tiles 512), with its default recipe."""


def peer_ms(python, size, threads):
    import onnxruntime  # after `appliance`, which turns its telemetry off

    options = onnxruntime.SessionOptions()  # its defaults let workers spin, which is the peer at its fastest
    options.intra_op_num_threads = threads
    with tempfile.TemporaryDirectory() as folder:
        subprocess.run([python, HERE / "yolo_peer.py", folder, *map(str, size)], check=True, capture_output=True)
        sessions = [onnxruntime.InferenceSession(Path(folder, f"{name}.onnx"), options) for name in ("fp32", "int8")]
    feed = {"images": np.random.default_rng(0).random((1, 3, *size), np.float32)}
    return [1000 * best_seconds(partial(session.run, None, feed), RUNS) for session in sessions]


def same_size(peers, threads):
    rows = [("bundle", "input", "ours, ms", "YOLO26n FP32, ms", "YOLO26n INT8, ms", "times as fast")]
    for name, shape in JOBS:
        pixels = np.random.default_rng(0).normal(128, 8, shape).astype(np.uint8)
        detect = partial(Detector(load_bundle(MODELS / name), threads).detect, [pixels])
        size = detect()[0].input
        ours = 1000 * best_seconds(detect, RUNS)
        theirs = peer_ms(peers, size, threads)
        rows.append((name, "{} x {}".format(*size), *(f"{ms:.1f}" for ms in (ours, *theirs, min(theirs) / ours))))
    return table(rows)


def accuracy(detector, samples, measure):
    manifest, predictions = detector.bundle.manifest, look(detector, samples)
    if measure == "gun AP50":
        samples = [replace(each, labels=tuple(one for one in each.labels if one.name == "gun")) for each in samples]
    scores, (map50, auroc) = score(samples, predictions, manifest), resampled(samples, predictions, manifest)
    value, (low, high) = (scores.auroc, auroc) if measure == "AUROC" else (scores.map50, map50)
    return f"{value:.3f} ({low:.3f} to {high:.3f})"


def side_by_side(peers, threads, data, bundles):
    peer = min(peer_ms(peers, (640, 640), threads))
    rows = [("bundle", "measure", "ours (95% interval)", "YOLO26n", "ours, ms", "YOLO26n, ms", "times as fast")]
    for name in (name for name in SETS if (bundles / name).exists()):
        folder, measure, theirs = SETS[name]
        detector, samples = Detector(load_bundle(bundles / name), threads), read_held_out(data / folder)
        pictures = (read_image(sample.path) for sample in samples[:: len(samples) // TIMED_IMAGES])
        ours = 1000 * np.mean([best_seconds(partial(detector.detect, [pixels]), 3) for pixels in pictures])
        times = (f"{ms:.1f}" for ms in (ours, peer, peer / ours))
        rows.append((name, measure, accuracy(detector, samples, measure), f"{theirs:.3f}", *times))
    return table(rows)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--peers", required=True, help="the Python of an environment that holds peers.txt")
    parser.add_argument("--threads", type=int, default=2)
    parser.add_argument("--data", type=Path, help="the folder that holds the five public sets")
    parser.add_argument("--bundles", type=Path, default=MODELS / "evaluation")
    options = parser.parse_args()
    print(same_size(options.peers, options.threads))
    if options.data:
        print(f"\n{side_by_side(options.peers, options.threads, options.data, options.bundles)}")


if __name__ == "__main__":
    main()
