"""What the audit trail says of settings. No secret reaches the disk: all settings and free text pass through here."""

import json
import re
from collections.abc import Iterator
from typing import Any

MASK = "***"
_WORDS = "password|passwd|pwd|secret|token|user-pw"
_SECRET_KEY = re.compile(f"(?:{_WORDS})s?$", re.IGNORECASE)
_AS_PARAMETER = re.compile(rf"((?:{_WORDS})=)[^\s&]+", re.IGNORECASE)
_BEFORE_HOST = re.compile(r"(?<=://)\S{1,512}(?=@)")


def storable(text: str) -> str:
    """SQLite takes only valid UTF-8, which a file's name or an argument need not be."""
    return text.encode(errors="backslashreplace").decode()


def masked(text: str) -> str:
    """Masks the credentials in any address, such as a network camera's."""
    return _BEFORE_HOST.sub(MASK, _AS_PARAMETER.sub(rf"\1{MASK}", storable(text)))


def without_secrets(value: Any) -> Any:
    """Settings, as JSON values. A section is no secret, whatever a user has named it."""
    if isinstance(value, dict):
        secrets = {
            key for key, each in value.items() if each and not isinstance(each, dict) and _SECRET_KEY.search(key)
        }
        return {key: MASK if key in secrets else without_secrets(each) for key, each in value.items()}
    if isinstance(value, list):
        return [without_secrets(each) for each in value]
    return masked(value) if isinstance(value, str) else value


def changes(old: Any, new: Any, place: str = "") -> Iterator[str]:
    """`key: old -> new` for each setting that differs."""
    if isinstance(old, dict) and isinstance(new, dict):
        for key in old | new:
            yield from changes(old.get(key), new.get(key), f"{place}.{key}" if place else key)
    elif old != new:
        yield f"{place}: {json.dumps(old, ensure_ascii=False)} -> {json.dumps(new, ensure_ascii=False)}"
