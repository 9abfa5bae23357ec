"""NumPy and MATLAB files that hold a capture as one array.

The readers of MATLAB's formats are C that trusts the file: one wrong type code is a segmentation fault, and a small
compressed file can unpack to gigabytes. So they run in a child process, with no more memory than the rig file's sizes
call for. The child is forked on every Python: it takes no lock that another of our threads may hold.
"""

import faulthandler
import math
import multiprocessing
import resource
from collections.abc import Callable, Iterator
from concurrent.futures.process import BrokenProcessPool, ProcessPoolExecutor
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import h5py
import numpy as np
import scipy.io

from appliance.errors import InputError
from appliance.imaging.captures.rig import AXES, CaptureRig
from appliance.imaging.scan import MAX_SAMPLES

_SPARE_BYTES, _BYTES_A_SAMPLE = 256 << 20, 80
_LARGEST = 1e18
"""Its square still fits a float32."""


class _Array(NamedTuple):
    shape: tuple[int, ...]
    load: Callable[[], np.ndarray]


def read_cube(path: Path, rig: CaptureRig) -> np.ndarray:
    """complex64, along AXES."""
    sizes = dict(zip(AXES, rig.shape, strict=True)) | {"channels": rig.pairs, "iq": 2}
    wanted = [sizes[axis] for axis in rig.file.axes]
    axes = [axis for axis in rig.file.axes if axis != "iq"]
    shape = [sizes[axis] for axis in axes]
    if math.prod(shape) != math.prod(rig.shape):
        named = {*axes, *(AXES[3:5] if "channels" in axes else ())}
        absent = next(axis for axis in AXES if axis not in named and sizes[axis] > 1)
        raise InputError(f"{rig.path}: has {sizes[absent]} {absent}, but no such axis. Add '{absent}' to 'axes'.")
    with path.open("rb") as file:
        is_numpy = file.read(6) == np.lib.format.MAGIC_PREFIX
    cube = _load_numpy(path, wanted, rig) if is_numpy else _load_matlab_apart(path, wanted, rig)
    order = np.argsort([AXES.index("receivers" if axis == "channels" else axis) for axis in axes])
    return np.ascontiguousarray(cube.reshape(shape).transpose(order)).reshape(rig.shape)


def _load_numpy(path: Path, wanted: list[int], rig: CaptureRig) -> np.ndarray:
    try:
        array = np.load(path, "r", allow_pickle=False)
    except Exception as error:  # NumPy evaluates a header as Python, so a damaged one can raise almost anything
        raise InputError(
            f"{path}: is torn, or holds pickled objects ({error}). Save one array of numbers with numpy.save."
        ) from None
    return _choose(path, {path.stem: _Array(array.shape, lambda: array)}, wanted, rig, None)


def _load_matlab_apart(path: Path, wanted: list[int], rig: CaptureRig) -> np.ndarray:
    with ProcessPoolExecutor(1, multiprocessing.get_context("fork"), _confine, (math.prod(wanted),)) as child:
        try:
            return child.submit(_load_matlab, path, wanted, rig).result()
        except BrokenProcessPool:
            raise InputError(f"{path}: is damaged, or too large for this box. Save it again.") from None


def _confine(samples: int) -> None:
    faulthandler.disable()
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    held = int(Path("/proc/self/statm").read_text().split()[0]) * resource.getpagesize()
    cap = held + _SPARE_BYTES + _BYTES_A_SAMPLE * samples
    given, _ = resource.getrlimit(resource.RLIMIT_AS)
    if given == resource.RLIM_INFINITY or cap < given:
        resource.setrlimit(resource.RLIMIT_AS, (cap, cap))


def _load_matlab(path: Path, wanted: list[int], rig: CaptureRig) -> np.ndarray:
    try:
        if h5py.is_hdf5(path):
            with h5py.File(path, "r", locking=False) as file:
                return _choose(path, dict(_hdf5_arrays(file, "")), wanted, rig, rig.file.variable)
        return _choose(path, _version7_arrays(path, wanted, rig.file.variable), wanted, rig, rig.file.variable)
    except InputError:
        raise
    except Exception as error:
        raise InputError(f"{path}: is torn, or is no MATLAB or NumPy file ({error!r}). Save it again.") from None


def _version7_arrays(path: Path, wanted: list[int], variable: str | None) -> dict[str, _Array]:
    """A struct must be loaded whole to see what it holds, so that is done only where the cube is nowhere else."""

    def load(name: str) -> np.ndarray:
        with path.open("rb") as file:
            return scipy.io.loadmat(file, variable_names=[name])[name]

    with path.open("rb") as file:
        listed = scipy.io.whosmat(file)
    containers = [name for name, _, kind in listed if kind in ("struct", "cell")]
    arrays = {name: _Array(shape, partial(load, name)) for name, shape, _ in listed if name not in containers}
    if variable in arrays or (not variable and any(_fits(array.shape, wanted) for array in arrays.values())):
        return arrays
    for name in [name for name in containers if (variable or "").startswith(name)] or containers:
        arrays.update(_members(load(name), name))
    return arrays


def _members(value: Any, name: str) -> Iterator[tuple[str, _Array]]:
    """The arrays within, named as in MATLAB: `scan.echo`, `scans(2).echo` or `cubes{2}`."""
    if not isinstance(value, np.ndarray):
        return
    if not value.dtype.hasobject:
        yield name, _Array(value.shape, lambda: value)
        return
    for number, item in enumerate(value.ravel("F"), 1):
        if value.dtype.names:
            for field in value.dtype.names:
                yield from _members(item[field], f"{name}({number}).{field}" if value.size > 1 else f"{name}.{field}")
        else:
            yield from _members(item, f"{name}{{{number}}}")


def _hdf5_arrays(node: Any, name: str) -> Iterator[tuple[str, _Array]]:
    """As `_members`, for version 7.3. Links and storage that lead to other files are not followed."""
    if isinstance(node, h5py.Group):
        for key in node:
            if not key.startswith("#") and isinstance(node.get(key, getlink=True), h5py.HardLink):
                yield from _hdf5_arrays(node[key], f"{name}.{key}" if name else key)
    elif not isinstance(node, h5py.Dataset) or node.external or node.is_virtual or not node.shape:
        return
    elif h5py.check_ref_dtype(node.dtype):
        struct, _, field = name.rpartition(".")
        is_cell = "MATLAB_class" in node.attrs
        for number, reference in enumerate(node[()].ravel(), 1):
            inner = f"{name}{{{number}}}" if is_cell else f"{struct}({number}).{field}"
            yield from _hdf5_arrays(node.file[reference], inner)
    else:
        yield name, _Array(node.shape[::-1], partial(_hdf5_numbers, node))


def _hdf5_numbers(dataset: Any) -> np.ndarray:
    """MATLAB stores the axes in reverse, and a complex number as two fields."""
    if dataset.dtype.names != ("real", "imag"):
        return dataset[()].T
    return dataset.astype([("real", np.float32), ("imag", np.float32)])[()].view(np.complex64).T


def _fits(shape: tuple[int, ...], wanted: list[int]) -> bool:
    """MATLAB drops trailing axes of length 1, and adds one to a vector."""
    return [size for size in shape if size != 1] == [size for size in wanted if size != 1]


def _choose(
    path: Path, arrays: dict[str, _Array], wanted: list[int], rig: CaptureRig, variable: str | None
) -> np.ndarray:
    """The array that `variable` names or holds, or else the only one of the rig file's sizes, as complex64."""
    names = [name for name in arrays if not variable or name == variable or name.startswith(f"{variable}.")]
    if not names:
        held = ", ".join(list(arrays)[:20]) or "none"
        raise InputError(f"{path}: has no variable '{variable or ''}'. Set 'variable' to one of: {held}.")
    fitting = [name for name in names if _fits(arrays[name].shape, wanted)]
    if not fitting:
        name = max(names, key=lambda name: math.prod(arrays[name].shape))
        expected = ", ".join(f"{size} {axis}" for size, axis in zip(wanted, rig.file.axes, strict=True))
        raise InputError(
            f"{path}: '{name}' is {' x '.join(map(str, arrays[name].shape))}, but {rig.path} calls for {expected}. "
            "Give those sizes in the rig file, or reorder its 'axes'."
        )
    if math.prod(wanted) > MAX_SAMPLES:
        raise InputError(f"{path}: '{fitting[0]}' is over the limit of {MAX_SAMPLES:,} samples. Split it by rows.")
    chosen: tuple[str, np.ndarray] | None = None
    for name in fitting:
        if (cube := _as_complex(arrays[name].load(), wanted, rig)) is None:
            continue
        if chosen:
            raise InputError(f"{path}: both '{chosen[0]}' and '{name}' fit {rig.path}. Set 'variable' to one of them.")
        chosen = name, cube
    if not chosen:
        raise InputError(
            f"{path}: '{fitting[0]}' is not an array of finite complex numbers. Store I + 1j * Q, "
            "or real numbers with an axis of two that 'axes' calls 'iq'."
        )
    return chosen[1]


def _as_complex(array: Any, wanted: list[int], rig: CaptureRig) -> np.ndarray | None:
    """None unless it holds finite numbers of the kind that the rig file's axes call for."""
    kinds = "fi" if "iq" in rig.file.axes else "c"
    if not isinstance(array, np.ndarray) or array.dtype.kind not in kinds or array.size != math.prod(wanted):
        return None
    with np.errstate(over="ignore", invalid="ignore"):
        if kinds == "c":
            cube = np.asarray(array, np.complex64)
        else:
            parts = np.moveaxis(array.reshape(wanted), rig.file.axes.index("iq"), -1)
            cube = np.ascontiguousarray(parts, np.float32).view(np.complex64)
        return cube if (np.abs(cube) < _LARGEST).all() else None
