"""A station's `model`, and the `taught` bundle that may run beside it."""

import hashlib

from appliance.errors import InputError
from appliance.vision.detect.bundle import Bundle, load_bundle


def load_pair(model: str, taught: str | None) -> list[Bundle]:
    bundles = [load_bundle(name) for name in (model, taught) if name is not None]
    if any(bundle.manifest.arch != "taught" for bundle in bundles[1:]):
        raise InputError(f"{taught}: is no taught bundle. Under 'taught', name one that 'linesift teach' wrote.")
    return bundles


def joint_name(bundles: list[Bundle]) -> str:
    return "+".join(bundle.name for bundle in bundles)


def joint_checksum(bundles: list[Bundle]) -> str:
    """One bundle's own, or a digest of both."""
    joined = "".join(bundle.checksum for bundle in bundles)
    return joined if len(bundles) == 1 else hashlib.sha256(joined.encode()).hexdigest()
