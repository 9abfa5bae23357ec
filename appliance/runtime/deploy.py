"""Reload, promote and roll back, up to the moment that the loop activates the new recipe.

- All three pass the same checks, off the loop: wiring, bundles, the timing budget and sample validation.
- Nothing is changed until all have passed, so a refusal leaves the station exactly as it was.
- A promoted bundle is copied to the model store beside the journal, under its checksum. Its own folder may be out of
  the service's reach, or be trained over tomorrow.
"""

import shutil
from collections.abc import Iterable
from contextlib import closing, suppress
from dataclasses import replace
from pathlib import Path

from pydantic import BaseModel

from appliance.errors import InputError
from appliance.files import sync
from appliance.inspector import Pace
from appliance.journal.disk import Beside
from appliance.journal.reader import JournalReader
from appliance.journal.writer import Journal
from appliance.messages import Command, Reply
from appliance.process.resources import as_owner
from appliance.quality.challenge.validation import validate
from appliance.records import MAIN_CAMERA
from appliance.runtime.commands import Client, NotRunning
from appliance.runtime.kind import StationKind
from appliance.runtime.last_good import NeedsRestart
from appliance.runtime.overrides import Overrides, place_for
from appliance.runtime.recipe import AnyInspector, InForce, Recipe
from appliance.runtime.settings import Config, Sections
from appliance.vision.detect.bundle import Bundle, load_bundle
from appliance.vision.jobs import JobBundles


def check_sections(kind: StationKind[Config, AnyInspector], config: Config) -> list[str]:
    """Lines for `check` on what all kinds share."""
    require_bundles(config)
    bare = dict.fromkeys(number for _, number, job in _every_job(config) if not job.model)
    return [
        *(f"warning: job {number} has no live bundle, so nothing passes" for number in bare),
        *([f"shadow: {kind.check_shadow(config)}, which acts on nothing"] if config.shadow else ()),
        *([config.mqtt.check()] if config.mqtt else ()),
    ]


def require_bundles(config: Sections) -> None:
    for camera, number, job in _every_job(config):
        shadowed = config.shadow and (config.shadow.camera, config.shadow.job) == (camera, number)
        if not (job.model or shadowed or job.without_model):
            where = f"under job {number}" if number else "at the top level"
            where += "" if camera == MAIN_CAMERA else f" of cameras.{camera}"
            raise InputError(
                f"the key 'model' is missing. Add it {where}, or name a candidate under 'shadow'. To take pictures "
                "for a first model, with nothing passing, add 'without_model: true'."
            )


def _every_job(config: Sections) -> list[tuple[str, int, JobBundles]]:
    """With its camera and its number."""
    return [(camera, *job) for camera in config.camera_names for job in config.seen_by(camera).all_jobs.items()]


def prepare(
    kind: StationKind[Config, AnyInspector],
    command: Command,
    file: Config,
    overrides: Overrides,
    journal: Journal,
    running: Recipe[Config, AnyInspector] | None = None,
    pace: Pace = lambda: None,
) -> InForce[Config, AnyInspector]:
    """Raises InputError with the reason for a refusal. For a reload, `file` is the one just read."""
    if command.verb == "reload":
        overrides = overrides.still_valid(file)
    elif command.verb == "promote":
        overrides = _promoted(command, file, overrides)
    else:
        overrides = overrides.rolled_back(None if command.job is None else file.job_number(command.job))
    config = overrides.over(file)
    require_bundles(config)
    if command.verb == "reload":
        check_sections(kind, config)
    inspectors = kind.open_inspectors(config)
    recipe = Recipe(config, inspectors, kind.check_timing(config, inspectors, running, pace))
    proof = validate(config, recipe.inspectors, journal, command.actor, running.config if running else None, pace)
    if not proof.done:
        raise InputError(proof.text)
    return InForce(file, overrides, recipe)


def deploy_from_cli(kind: StationKind[Config, AnyInspector], command: Command, file: Config) -> Reply:
    """A promotion or rollback from a command, which may read a bundle that the service cannot, and so copies it."""
    if command.verb == "promote":
        name, job, camera = _candidate(command, file)
        bundle = load_bundle(name)
        with as_owner(file.journal.path):
            copy = store_bundle(bundle, file.journal.path)
        command = command.model_copy(update={"value": str(copy), "job": job, "camera": camera})
    try:
        return Client(file.journal.path).send(command)
    except NotRunning:
        return _deploy_stopped(kind, command, file)


def _deploy_stopped(kind: StationKind[Config, AnyInspector], command: Command, file: Config) -> Reply:
    """Holding the journal keeps a station from starting meanwhile."""
    overrides = Overrides.load(file)
    with closing(Journal(file.journal, file.name, file.kind, overrides.over(file).model_dump_json())) as journal:
        try:
            change = prepare(kind, command, file, overrides, journal)
            change.overrides.save(file)
            overrides = change.overrides
            reply = Reply(True, f"in force from the next start: {change.recipe}")
            journal.configure(change.recipe.settings_json, command.actor)
        except InputError as error:
            reply = Reply(False, str(error))
        audit(journal, command, reply)
    with as_owner(file.journal.path):
        tidy(file, overrides)
    return reply


def audit(journal: Journal, command: Command, reply: Reply) -> None:
    if reply.done:
        journal.event(command.verb, reply.text, command.actor)
    else:
        journal.event("refused", f"{command.verb}: {reply.text}", command.actor)


def tidy(file: Sections, overrides: Overrides) -> None:
    """A copy that the station file itself names is kept too."""
    jobs = [job for _, _, job in _every_job(file)]
    named = [name for job in jobs for name in (job.model, job.taught)] + [file.shadow.model if file.shadow else None]
    remove_unused(
        file.journal.path, but=map(Path, [*filter(None, named), *(each.folder for each in overrides.promotions)])
    )


def require_reloadable(path: Path, running: Config, file: Sections) -> Config:
    """Gives `file`, if it differs from the running one only in keys that a reload can change."""
    if isinstance(file, type(running)):
        fixed = [name for key in file.FIXED for name in _changed(running, file, key)]
        if not fixed:
            return file
    else:
        fixed = ["kind"]
    raise NeedsRestart(f"{path}: {', '.join(fixed)} cannot change while the station runs. Restart it, or undo that.")


def _changed(old: object, new: object, key: str) -> list[str]:
    """The settings under a dotted key that differ."""
    first, _, rest = key.partition(".")
    was, now = getattr(old, first), getattr(new, first)
    if rest:
        return [f"{first}.{name}" for name in _changed(was, now, rest)]
    if isinstance(was, BaseModel) and type(was) is type(now):
        return [f"{first}.{name}" for inner in type(was).model_fields for name in _changed(was, now, inner)]
    return [] if was == now else [first]


def _promoted(command: Command, file: Sections, overrides: Overrides) -> Overrides:
    name, job, camera = _candidate(command, file)
    bundle = load_bundle(name)
    place = place_for(file.seen_by(camera).numbered(job), bundle.manifest.arch)
    promoted = overrides.promoted(file, job, place, store_bundle(bundle, file.journal.path), camera)
    if promoted.over(file) == overrides.over(file):
        raise InputError(f"'{bundle.name}' is in force already.")
    return promoted


def _candidate(command: Command, file: Sections) -> tuple[str, int, str]:
    """The bundle that a command to promote means, and the job and the camera that it is for."""
    job = file.job_number(command.job) if command.job is not None else file.shadow.job if file.shadow else 0
    camera = command.camera or (file.shadow.camera if file.shadow else MAIN_CAMERA)
    file.seen_by(camera)
    if name := command.value or (file.shadow and file.shadow.model):
        return name, job, camera
    raise InputError("there is no candidate. Name a bundle, or put one under 'shadow' in the station file.")


def store_bundle(bundle: Bundle, journal: Path) -> Path:
    """Gives the copy's folder."""
    folder = Beside.BUNDLES.of(journal) / bundle.checksum[:16] / bundle.name
    try:
        whole = load_bundle(folder).checksum == bundle.checksum
    except InputError:
        whole = False
    if not whole:
        replace(bundle, folder=folder).save()
        for path in (*folder.iterdir(), folder, *folder.parents[:2]):
            sync(path)
    return folder


def remove_unused(journal: Path, but: Iterable[Path]) -> None:
    """A copy that the journal names may be the only one, so it stays. So do all, if the journal cannot be read."""
    kept = {folder.parent.name for folder in but}
    with suppress(InputError), JournalReader(journal) as reader:
        for copy in Beside.BUNDLES.of(journal).glob("*"):
            if copy.name not in kept and not reader.settings_ever_named(copy.name):
                shutil.rmtree(copy, ignore_errors=True)
