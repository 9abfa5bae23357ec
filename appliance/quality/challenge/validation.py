"""Sample validation: the stored samples must get their expected verdicts before any change goes live.

- A proof covers everything that can change a verdict: bundles, settings, calibration files, linesift's version and the
  set's own files. It is kept beside the journal, so a start inspects the set again only if one of these has changed.
- A file that drops its `challenge` section while changing a model is still held to the set that was in force.
"""

import hashlib
import json
from collections.abc import Iterator, Mapping, Sequence
from importlib.metadata import version
from pathlib import Path
from typing import Generic, Protocol, TypeVar

from pydantic import TypeAdapter, ValidationError

from appliance.errors import InputError
from appliance.files import write_whole
from appliance.inspector import Inspector, Pace
from appliance.journal.disk import Beside
from appliance.journal.writer import Journal
from appliance.messages import Reply
from appliance.quality.challenge.rules import ChallengeSettings, Procedure, SampleSet, mistake
from appliance.quality.challenge.sample_sets import StoredSample, read_set
from appliance.records import InspectionResult

T = TypeVar("T")
MISTAKES_SHOWN = 3
NO_SET = "the station file has no 'challenge' section"


class StateFile(Generic[T]):
    """One value for each job, in a file beside the journal. It is on disk before the station goes on."""

    def __init__(self, path: Path, shape: type[dict[int, T]]) -> None:
        self.path = path
        self._adapter = TypeAdapter(shape)

    def read(self) -> dict[int, T] | None:
        """Empty if nothing was ever written, and None if it cannot be read."""
        try:
            return self._adapter.validate_json(self.path.read_bytes())
        except FileNotFoundError:
            return {}
        except (OSError, ValidationError):
            return None

    def write(self, values: dict[int, T]) -> None:
        try:
            write_whole(self.path, self._adapter.dump_json(values, indent=2), 0o644)
        except OSError as error:
            raise InputError(f"{self.path}: {error.strerror}. Check its folder's permissions and free space.") from None


class Challenged(Protocol):
    """What the challenge test needs from a station file."""

    @property
    def challenge(self) -> ChallengeSettings | None: ...

    @property
    def challenge_procedure(self) -> Procedure: ...

    @property
    def deciding_files(self) -> Sequence[Path]: ...

    def deciding_keys(self, job: int) -> list[str]: ...


def samples_of(config: Challenged, folder: Path) -> list[StoredSample]:
    procedure = config.challenge_procedure
    return read_set(folder, procedure.phantoms, procedure.further_cameras)


def inspect_set(
    inspector: Inspector, samples: Sequence[StoredSample], pace: Pace = lambda: None
) -> Iterator[tuple[StoredSample, InspectionResult, str]]:
    """Each sample with its result, and what is wrong with that."""
    for sample in samples:
        pace()
        inspection = inspector.inspect_sample(sample.files)
        yield sample, inspection, mistake(sample.name, sample.kind, inspection)


def try_set(config: Challenged, chosen: SampleSet, inspector: Inspector, pace: Pace = lambda: None) -> Reply:
    """Raises InputError for a set that cannot be read."""
    samples = samples_of(config, chosen.samples)
    mistakes = [wrong for *_, wrong in inspect_set(inspector, samples, pace) if wrong]
    text = (
        f"{inspector.name} ({inspector.checksum[:12]}) judged {len(samples) - len(mistakes)} of the {len(samples)} "
        f"stored samples of '{chosen.name}' as expected"
    )
    return Reply(not mistakes, text + (f": {listed(mistakes)}" if mistakes else ""))


def listed(mistakes: Sequence[str]) -> str:
    more = len(mistakes) - MISTAKES_SHOWN
    return "; ".join(mistakes[:MISTAKES_SHOWN]) + (f"; and {more} more" if more > 0 else "")


def audit(journal: Journal, reply: Reply, actor: str) -> Reply:
    word = "passed" if reply.done else "failed"
    journal.event(f"challenge {word}", reply.text, actor)
    return Reply(reply.done, f"the challenge test {word}: {reply.text}")


def validate(
    config: Challenged,
    inspectors: Mapping[int, Inspector],
    journal: Journal,
    actor: str = "",
    before: Challenged | None = None,
    pace: Pace = lambda: None,
) -> Reply:
    """Whether these new inspectors may go live. `before` is the station file in force, if there is one."""
    state_file = StateFile(Beside.PROVEN.of(journal.path), dict[int, str])
    proven = state_file.read() or {}
    texts = []
    settings = config.challenge or (before and before.challenge)
    if not settings:
        journal.event("challenge skipped", NO_SET, actor)
        return Reply(True, NO_SET)
    for number, chosen in settings.sets.items():
        if (inspector := inspectors.get(number)) is None or not inspector.name:
            continue
        try:
            proof = _proof(config, number, chosen, inspector)
            if proven.get(number) == proof:
                continue
            reply = try_set(config, chosen, inspector, pace)
        except InputError as error:
            reply = Reply(False, str(error).rstrip("."))
        reply = audit(journal, reply, actor)
        if not reply.done:
            return reply
        proven[number] = proof
        texts.append(reply.text)
    if texts:
        state_file.write(proven)
    return Reply(True, "; ".join(texts) or "nothing that decides a verdict has changed since the last challenge test")


def validate_at_start(config: Challenged, inspectors: Mapping[int, Inspector], journal: Journal) -> None:
    if config.challenge and not (reply := validate(config, inspectors, journal, "start")).done:
        raise InputError(f"{reply.text}. 'linesift challenge check' shows each sample; put back a bundle that passes.")


def _proof(config: Challenged, job: int, chosen: SampleSet, inspector: Inspector) -> str:
    samples = samples_of(config, chosen.samples)
    files = [*(file for sample in samples for file in sample.files), *config.deciding_files]
    parts = [version("linesift"), inspector.checksum, *config.deciding_keys(job), *map(_stamp, files)]
    return hashlib.sha256(json.dumps(parts).encode()).hexdigest()


def _stamp(file: Path) -> str:
    try:
        return f"{file} {file.stat().st_size} {file.stat().st_mtime_ns}"
    except OSError as error:
        raise InputError(f"{file}: {error.strerror}. Restore it, or remove it from the set.") from None
