"""YAML files checked against a settings type, with each mistake reported at its line."""

import difflib
import os
import re
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Annotated, Any, NamedTuple, TypeVar

import yaml
from pydantic import AfterValidator, BaseModel, ConfigDict, TypeAdapter, ValidationError, ValidationInfo
from pydantic_core import ErrorDetails

from appliance.errors import InputError

MAX_BYTES = 1 << 20
MAX_NODES = 20_000
"""Keys and values, with each alias counted at its full size."""
MAX_MISTAKES = 20
T = TypeVar("T")
_NO_BREAK = re.compile(rb"^ *\xc2\xa0", re.MULTILINE)
_AS_TYPED = re.compile(r"[-+]?0\d+|\d+(_\d+)+|[-+]?\d+(:\d+)+(\.\d*)?|\d{4}-\d.*|yes|no|on|off", re.IGNORECASE)


class Settings(BaseModel):
    """Base of every settings type. An unknown key is an error, so a typing slip cannot leave a default in force."""

    model_config = ConfigDict(
        extra="forbid", frozen=True, allow_inf_nan=False, coerce_numbers_to_str=True, validate_default=True
    )


class NamedPath(NamedTuple):
    """A path in a settings file: as it is `typed` under `key`, and where that is `placed`."""

    key: str
    typed: Path
    placed: Path
    bundle: bool


def _beside_file(path: Path, info: ValidationInfo, *, bundle: bool = False) -> Path:
    context = info.context or {}
    placed = context.get("folder", Path()) / os.path.expanduser(path)
    if context.get("named") is not None:
        context["named"].append(NamedPath(info.field_name or "", path, placed, bundle))
    if "\\" in str(path) and not os.path.lexists(placed):
        raise ValueError(f"'{path}' is a Windows path. Give the place on this machine, with / between folders.")
    return placed


def _folder_or_name(value: str, info: ValidationInfo) -> str:
    folder = _beside_file(Path(value), info, bundle=True)
    return str(folder) if "/" in value or folder.is_dir() else value


LocalPath = Annotated[Path, AfterValidator(_beside_file)]
"""A path that is relative to the file which names it."""

ModelName = Annotated[str, AfterValidator(_folder_or_name)]
"""A bundle's folder, relative to the file which names it, or the name of a shipped bundle."""


def load_yaml(path: Path, shape: type[T], named: list[NamedPath] | None = None) -> T:
    """Read `path` as a `shape`: a settings type, or a union of them. Each path in it is added to `named`."""
    root, content = _parse(path)
    adapter = TypeAdapter(shape)
    try:
        return adapter.validate_python(content, context={"folder": path.resolve().parent, "named": named})
    except ValidationError as error:
        known = set(_keys(adapter.json_schema()))
        lines = [_explain(path, root, slip, known) for slip in error.errors()[:MAX_MISTAKES]]
        more = [f"and {error.error_count() - len(lines)} more"] if error.error_count() > len(lines) else []
        raise InputError("\n".join(lines + more)) from None


class _Decimal(float):
    """Where text is wanted, as for a lot, 2027.10 must not become 2027.1."""

    typed: str

    def __str__(self) -> str:
        return self.typed


class _TooLarge(Exception):
    pass


class _Loader(yaml.SafeLoader):
    """Refuses a key given twice, where PyYAML would silently keep the last."""

    def __init__(self, data: bytes) -> None:
        super().__init__(data)
        self._nodes = 0
        self._sizes: dict[int, int] = {}

    def compose_node(self, parent: Any, index: Any) -> Any:
        before = self._nodes
        node = super().compose_node(parent, index)
        self._nodes += self._sizes.get(id(node), 1)
        self._sizes.setdefault(id(node), self._nodes - before)
        if self._nodes > MAX_NODES:
            raise _TooLarge
        return node

    def resolve(self, kind: Any, value: Any, implicit: Any) -> str:
        """YAML 1.1 reads 0750 as 488, 14:00 as 840 and a class named `no` as false. Such text is left to the field."""
        if kind is yaml.ScalarNode and _AS_TYPED.fullmatch(value):
            return self.DEFAULT_SCALAR_TAG
        return super().resolve(kind, value, implicit)

    def construct_decimal(self, node: yaml.ScalarNode) -> float:
        number = _Decimal(self.construct_yaml_float(node))
        number.typed = node.value
        return number

    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict[Any, Any]:
        names = set()
        for key in (key for key, _ in node.value if isinstance(key, yaml.ScalarNode)):
            if key.value in names:
                raise yaml.MarkedYAMLError(problem=f"'{key.value}' is given twice", problem_mark=key.start_mark)
            names.add(key.value)
        return super().construct_mapping(node, deep)


_Loader.add_constructor("tag:yaml.org,2002:float", _Loader.construct_decimal)


def _parse(path: Path) -> tuple[yaml.MappingNode, Any]:
    try:
        with path.open("rb") as file:
            data = file.read(MAX_BYTES + 1)
        if len(data) > MAX_BYTES:
            raise InputError(f"{path}: over {MAX_BYTES >> 20} MiB, so it is no settings file. Check the path.")
        if data.count(b":") > MAX_NODES:  # sooner than the parser would
            raise _TooLarge
        if pasted := _NO_BREAK.search(data):
            line = data.count(b"\n", 0, pasted.end()) + 1
            raise InputError(f"{path}:{line}: is indented with a no-break space, as pasted text is. Type it again.")
        loader = _Loader(data)
        root = loader.get_single_node()
        if not isinstance(root, yaml.MappingNode):
            raise InputError(f"{path}:1: holds no settings. Write them as 'key: value' lines.")
        return root, loader.construct_document(root)
    except OSError as error:
        raise InputError(f"{path}: {error.strerror}. Check the path.") from None
    except yaml.MarkedYAMLError as error:
        mark = error.problem_mark
        cure = "Correct the YAML there; indent with spaces"
        if "escape" in str(error.problem):
            cure = "Write paths with /, or in single quotes"
        elif "expected ':'" in str(error.problem):
            mark = error.context_mark
            cure = "Write 'key: value', with a space after the colon"
        raise InputError(f"{path}:{mark.line + 1 if mark else 1}: {error.problem}. {cure}.") from None
    except yaml.YAMLError:
        raise InputError(f"{path}: is not UTF-8 text. Save it as UTF-8.") from None
    except _TooLarge:
        raise InputError(f"{path}: has over {MAX_NODES:,} keys and values, so it is no settings file.") from None
    except RecursionError:
        raise InputError(f"{path}: is nested too deeply to be a settings file. Check its brackets.") from None
    except (ValueError, LookupError, AttributeError) as error:
        raise InputError(f"{path}: a value is too long, or does not fit its !!tag ({error}). Correct it.") from None


def _keys(schema: dict[str, Any]) -> Iterator[str]:
    for part in (schema, *schema.get("$defs", {}).values()):
        yield from part.get("properties", {})


def _locate(node: yaml.Node, steps: Sequence[int | str]) -> tuple[int, list[str]]:
    """The line and the keys that `steps` lead to. Steps that the file lacks, such as a union's tag, are skipped."""
    line = node.start_mark.line
    trail = []
    for step in steps:
        if isinstance(node, yaml.MappingNode):
            children = {key.value: (key, value) for key, value in node.value}
        elif isinstance(node, yaml.SequenceNode):
            children = {str(index): (value, value) for index, value in enumerate(node.value)}
        else:
            break
        if str(step) in children:
            key, node = children[str(step)]
            line = key.start_mark.line
            trail.append(str(step))
    return line + 1, trail


def _explain(path: Path, root: yaml.Node, slip: ErrorDetails, known: set[str]) -> str:
    steps = slip["loc"]
    context = slip.get("ctx", {})
    line, trail = _locate(root, steps[:-1] if slip["type"] == "missing" else steps)
    where = ".".join(trail)
    under = f"under '{where}'" if where else "at the top level"
    match slip["type"]:
        case "missing":
            message = f"the key '{steps[-1]}' is missing. Add it {under}."
        case "union_tag_not_found":
            message = f"the key {context['discriminator']} is missing. Add it {under}."
        case "extra_forbidden":
            near = difflib.get_close_matches(str(steps[-1]), known - {steps[-1]}, 1)
            cure = f"Did you mean '{near[0]}'?" if near else "Remove it, or check its indentation."
            message = f"unknown key '{where}'. {cure}"
        case "float_parsing":
            message = f"{where}: {slip['input']!r} is no valid number. Write it like 12.5, with no unit."
        case "invalid_key":
            message = f"{where}: a number stands where a key should. Write decimals with a point, like 0.5."
        case "value_error":
            message = f"{where}: {context['error']}" if where else str(context["error"])
        case _:
            given = "" if isinstance(slip["input"], dict | list) else f", not {slip['input']!r}"
            message = f"{where or 'the file'}: {slip['msg']}{given}."
    return f"{path}:{line}: {message}"
