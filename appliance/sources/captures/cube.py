"""MATLAB files that hold a capture as one complex array.

SciPy's reader is C that trusts the file: one wrong type code is a segmentation fault, and a small compressed file can
unpack to gigabytes. So it runs in a child process, with no more memory than the rig file's sizes call for. The child is
forked on every Python: it needs no second import, and takes no lock that another of our threads may hold.
"""

import faulthandler
import math
import multiprocessing
import resource
from concurrent.futures.process import BrokenProcessPool, ProcessPoolExecutor
from pathlib import Path

import numpy as np
import scipy.io

from appliance.errors import InputError
from appliance.imaging.scan import MAX_SAMPLES
from appliance.sources.captures.rig import AXES, Rig

_SPARE_BYTES, _BYTES_A_SAMPLE = 256 << 20, 80
_LARGEST = 1e18
"""Its square still fits a float32."""


def read_cube(path: Path, rig: Rig) -> np.ndarray:
    """complex64, along AXES."""
    sizes = dict(zip(AXES, rig.shape, strict=True))
    sizes["channels"] = sizes["transmitters"] * sizes["receivers"]
    axes = list(rig.file.axes)
    wanted = [sizes[axis] for axis in axes]
    if math.prod(wanted) != math.prod(rig.shape):
        named = {*axes, *(AXES[3:5] if "channels" in axes else ())}
        absent = next(axis for axis in AXES if axis not in named and sizes[axis] > 1)
        raise InputError(f"{rig.path}: has {sizes[absent]} {absent}, but no such axis. Add '{absent}' to 'axes'.")
    with ProcessPoolExecutor(1, multiprocessing.get_context("fork"), _confine, (math.prod(wanted),)) as child:
        try:
            cube = child.submit(_load, path, wanted, rig).result()
        except BrokenProcessPool:
            raise InputError(f"{path}: is damaged, or too large for this box. Save it again with '-v7'.") from None
    order = np.argsort([AXES.index("receivers" if axis == "channels" else axis) for axis in axes])
    return np.ascontiguousarray(cube.reshape(wanted).transpose(order)).reshape(rig.shape)


def _confine(samples: int) -> None:
    faulthandler.disable()
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    held = int(Path("/proc/self/statm").read_text().split()[0]) * resource.getpagesize()
    cap, (given, _) = held + _SPARE_BYTES + _BYTES_A_SAMPLE * samples, resource.getrlimit(resource.RLIMIT_AS)
    if given == resource.RLIM_INFINITY or cap < given:
        resource.setrlimit(resource.RLIMIT_AS, (cap, cap))


def _load(path: Path, wanted: list[int], rig: Rig) -> np.ndarray:
    with path.open("rb") as file:
        try:
            name = _choose(path, {name: shape for name, shape, _ in scipy.io.whosmat(file)}, wanted, rig)
            cube = scipy.io.loadmat(file, variable_names=[name])[name]
        except NotImplementedError:
            raise InputError(f"{path}: is in MATLAB's format 7.3. Save it again with save(..., '-v7').") from None
        except InputError:
            raise
        except Exception as error:
            raise InputError(f"{path}: is torn or is no MATLAB file ({error!r}). Save it again with '-v7'.") from None
    if not isinstance(cube, np.ndarray) or cube.dtype.kind != "c" or not (np.abs(cube) < _LARGEST).all():
        raise InputError(f"{path}: '{name}' is not an array of finite complex numbers. Store I + 1j * Q.")
    if cube.size != math.prod(wanted):
        raise InputError(f"{path}: holds two variables named '{name}'. Save it again with only one.")
    return cube.astype(np.complex64)


def _choose(path: Path, shapes: dict[str, tuple[int, ...]], wanted: list[int], rig: Rig) -> str:
    """The variable that the rig file names, or else the largest."""
    name = rig.file.variable or max(shapes, key=lambda name: math.prod(shapes[name]), default="")
    if name not in shapes:
        raise InputError(f"{path}: has no variable '{name}'. Set 'variable' to one of: {', '.join(shapes) or 'none'}.")
    if math.prod(shapes[name]) > MAX_SAMPLES:
        raise InputError(f"{path}: '{name}' is over the limit of {MAX_SAMPLES:,} samples. Split it by rows.")
    # MATLAB drops trailing axes of length 1.
    if [size for size in shapes[name] if size > 1] != [size for size in wanted if size > 1]:
        expected = ", ".join(f"{size} {axis}" for size, axis in zip(wanted, rig.file.axes, strict=True))
        raise InputError(
            f"{path}: '{name}' is {' x '.join(map(str, shapes[name]))}, but {rig.path} calls for {expected}. "
            "Give those sizes in the rig file, or reorder its 'axes'."
        )
    return name
