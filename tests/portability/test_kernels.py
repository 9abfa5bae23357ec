import os
import subprocess
import sys
from pathlib import Path

import cv2
import numpy as np
import pytest

SCRIPT = Path(__file__).with_name("every_kernel.py")


@pytest.mark.slow
def test_a_cpu_with_no_extensions_computes_the_same(tmp_path, pytestconfig):
    """On x86-64 that is SSE2: no AVX and no FMA, and the kernels' narrow tiles."""
    bare = {"NUMBA_CPU_NAME": "generic", "NUMBA_CPU_FEATURES": "", "NUMBA_CACHE_DIR": pytestconfig.cache.mkdir("bare")}
    ours, theirs = tmp_path / "ours", tmp_path / "theirs"
    for out, settings in ((ours, {}), (theirs, bare)):
        subprocess.run([sys.executable, SCRIPT, out], env=os.environ | settings, check=True)
    with np.load(ours / "volumes.npz") as wanted, np.load(theirs / "volumes.npz") as found:
        assert len(wanted) == 5
        for name in wanted:
            assert np.linalg.norm(found[name] - wanted[name]) < 0.01 * np.linalg.norm(wanted[name]), name
    pictures = [path.relative_to(ours) for path in ours.rglob("*.png")]
    assert len(pictures) >= 4
    for name in pictures:
        assert cv2.absdiff(cv2.imread(str(ours / name)), cv2.imread(str(theirs / name))).mean() < 0.5, name
