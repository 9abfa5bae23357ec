"""Reading and writing `.npz` files. Sizes are checked before anything is unpacked, and nothing is unpickled."""

import io
import math
import zipfile
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import IO, Any

import numpy as np
from numpy.lib import format as npy

from appliance.errors import InputError
from appliance.files import replacing

MAX_BYTES = 2 << 30
MAX_HEADER_BYTES = 1 << 16
"""NumPy would unpack as long a header as the file claims, and only then refuse it."""


def read_arrays(path: Path, names: Sequence[str], kind: str) -> dict[str, np.ndarray]:
    """The named arrays of the file at `path`. `kind` says in messages what the file should be."""
    try:
        if path.stat().st_size == 0:
            raise InputError(f"{path}: is empty. Copy or write the {kind} again.")
        with zipfile.ZipFile(path) as archive:
            held = [name.removesuffix(".npy") for name in archive.namelist()]
            if missing := [name for name in names if name not in held]:
                raise InputError(
                    f"{path}: has no array '{missing[0]}' (it holds: {', '.join(held[:12]) or 'nothing'}). "
                    f"Write a {kind} with {', '.join(names)}."
                )
            arrays = {}
            for name in names:
                with archive.open(f"{name}.npy") as member:
                    _check_header(io.BytesIO(member.read(MAX_HEADER_BYTES)), f"{path}: '{name}'")
                    member.seek(0)
                    arrays[name] = npy.read_array(member, allow_pickle=False)
            return arrays
    except (FileNotFoundError, IsADirectoryError, NotADirectoryError, PermissionError) as error:
        raise InputError(f"{path}: {error.strerror}. Check the path.") from None
    except (InputError, MemoryError):
        raise
    except Exception as error:  # NumPy evaluates a header as Python, so a damaged one can raise almost anything
        raise InputError(
            f"{path}: is torn or is no .npz file ({error}). Copy it again, or write the {kind} with numpy.savez."
        ) from None


def write_arrays(path: Path, arrays: Mapping[str, Any]) -> None:
    """Write to exactly `path`. A file that was there stays whole until the new one is."""
    try:
        with replacing(path) as file:
            np.savez(file, **arrays)
    except OSError as error:
        raise InputError(f"{path}: {error.strerror}. Check the folder, its permissions and the free space.") from None


def _check_header(member: IO[bytes], place: str) -> None:
    read_header = npy.read_array_header_1_0 if npy.read_magic(member) == (1, 0) else npy.read_array_header_2_0
    shape, _, dtype = read_header(member)
    if dtype.hasobject:
        raise InputError(f"{place} holds pickled objects, which are never loaded. Save it as an array of numbers.")
    if math.prod(shape) * dtype.itemsize > MAX_BYTES:
        raise InputError(f"{place} of shape {shape} is over the limit of {MAX_BYTES >> 30} GiB. Split it by rows.")
