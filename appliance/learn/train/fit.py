"""The training loop. It can be killed at any moment: the checkpoint is replaced whole, and the same command carries
on from it. What it validates and gives is a running average of the weights, which is steadier than the last step's.
"""

import copy
import ctypes
import logging
import math
import time
from collections.abc import Sequence
from dataclasses import asdict, dataclass
from pathlib import Path

import numpy as np
import torch
from torch import Tensor
from tqdm import tqdm

from appliance.errors import InputError
from appliance.files import replacing
from appliance.learn.train.crops import Batch, Crops, Prefetcher
from appliance.learn.train.export import as_tensor
from appliance.learn.train.model import Model
from appliance.learn.train.optimiser import Optimiser, has_bfloat16
from appliance.learn.train.plan import Recipe, TrainingPlan

log = logging.getLogger(__name__)

# How far a run has come. It anneals by the clock, so it ends converged however fast the machine is.
#
# A run whose validation loss has stopped falling does not end at once: it anneals over a few more steps, which is where
# much of its accuracy comes from.

_COOL_DOWN = 0.2


@dataclass
class Schedule:
    steps: int = 0
    seconds: float = 0.0
    best_loss: float = math.inf
    best_step: int = 0
    stalled_step: int = 0
    stalled_progress: float = 0.0

    def progress(self, most_steps: int | None, seconds: float, steps_after: float) -> float:
        """From 0 to 1, leaving the time that `steps_after` more steps would take."""
        if not self.steps:
            return 0.0
        reserve = min(steps_after * self.seconds / self.steps, seconds / 2)
        progress = max(self.seconds / max(seconds - reserve, 1e-9), self.steps / (most_steps or math.inf))
        if not self.stalled_step:
            return progress
        cooled = (self.steps - self.stalled_step) / (_COOL_DOWN * self.stalled_step)
        return max(progress, self.stalled_progress + (1 - self.stalled_progress) * cooled)

    def note(self, loss: float, progress: float, patience: int) -> None:
        """A run stalls once its best is `patience` steps old, and as old as it took to reach."""
        if loss < self.best_loss:
            self.best_loss, self.best_step = loss, self.steps
        elif patience and not self.stalled_step and self.steps - self.best_step >= max(patience, self.best_step):
            self.stalled_step = self.steps
            self.stalled_progress = progress


# The training loop.

CHECKPOINT = "checkpoint.pt"
_SAVE_SECONDS = 30
_CHECKS_IN_PATIENCE = 4
_AVERAGED_SHARE = 1 / 20


def training_device() -> torch.device:
    return torch.device("cuda" if torch.cuda.is_available() else "cpu")


def read_checkpoint(folder: Path) -> dict | None:
    file = folder / CHECKPOINT
    if not file.exists():
        return None
    try:
        return torch.load(file, training_device(), weights_only=True)
    except Exception:  # torch's errors share no base class
        raise InputError(f"{file}: is damaged. Delete it, and the run starts from its beginning.") from None


class TrainingRun:
    """`identity` is what must not change between a run and its resumption."""

    def __init__(self, network: Model, plan: TrainingPlan, recipe: Recipe, identity: str) -> None:
        _keep_freed_memory()
        self.device = training_device()
        self._network = network.to(self.device, memory_format=torch.channels_last)
        self._average = copy.deepcopy(network)
        self._averaged = [_floating(self._average), _floating(self._network)]
        self._optimiser = Optimiser(network, recipe.pretrained_share)
        self._plan = plan
        self._recipe = recipe
        self._identity = identity
        self._file = plan.out / CHECKPOINT
        self.schedule = Schedule()

    def run(self, crops: Crops, held: Sequence[Batch], seconds: float, steps_after: float) -> Model:
        """Train until the steps are done, the loss on `held` stalls, or the time is used."""
        schedule = self.schedule
        rng = np.random.default_rng([self._plan.seed, schedule.steps])
        patience = self._plan.patience if self._network.one_loss else 0
        begun = time.monotonic() - schedule.seconds
        saved = schedule.seconds
        smoothed = 0.0
        self._network.train()
        with (
            tqdm(desc="training", total=100, mininterval=2, bar_format="{l_bar}{bar}| {elapsed}{postfix}") as bar,
            Prefetcher(crops, rng, self._recipe.batch) as batches,
        ):
            try:
                while (progress := schedule.progress(self._recipe.steps, seconds, steps_after)) < 1:
                    loss = self._step(batches, progress)
                    schedule.steps += 1
                    schedule.seconds = time.monotonic() - begun
                    if patience and schedule.steps % max(1, patience // _CHECKS_IN_PATIENCE) == 0:
                        schedule.note(self._validate(held, progress), progress, patience)
                    smoothed += (loss - smoothed) * (0.02 if smoothed else 1)
                    best = f", best in validation {schedule.best_loss:.3f}" if schedule.best_step else ""
                    bar.set_postfix_str(f"step {schedule.steps}, loss {smoothed:.3f}{best}", refresh=False)
                    bar.update(max(0, 100 * progress - bar.n))
                    if schedule.seconds - saved > _SAVE_SECONDS:
                        saved = schedule.seconds
                        self._save()
            finally:
                self._save()
        if schedule.stalled_step:
            log.info("stopped early: the validation loss has not fallen since step %d", schedule.best_step)
        return self._average.cpu()

    def _step(self, batches: Prefetcher, progress: float) -> float:
        batch = batches.take()
        loss, false_scores = self._loss(self._network, batch, progress)
        loss.backward()
        self._optimiser.step(self.schedule.steps, self._network.phase(progress))
        if false_scores is not None:
            batches.note_mistakes(batch, false_scores.float().cpu().numpy())
        torch._foreach_lerp_(*self._averaged, 1 / (1 + _AVERAGED_SHARE * self.schedule.steps))
        return loss.item()

    @torch.no_grad()
    def _validate(self, held: Sequence[Batch], progress: float) -> float:
        return float(np.mean([self._loss(self._average.eval(), batch, progress)[0].item() for batch in held]))

    def _loss(self, network: Model, batch: Batch, progress: float) -> tuple[Tensor, Tensor | None]:
        x = as_tensor(batch.pixels, self.device)
        objects = torch.from_numpy(batch.objects).to(self.device)
        with torch.autocast(self.device.type, torch.bfloat16, enabled=has_bfloat16(self.device)):
            return network.loss(x, objects, progress)

    def _save(self) -> None:
        state = {
            "identity": self._identity,
            "net": self._recipe.net,
            "shrink": self._recipe.shrink,
            "network": self._network.state_dict(),
            "average": self._average.state_dict(),
            "optimiser": self._optimiser.state_dict(),
            "schedule": asdict(self.schedule),
        }
        with replacing(self._file) as file:
            torch.save(state, file)

    def resume(self, state: dict) -> None:
        """`state` is from `read_checkpoint`."""
        if state["identity"] != self._identity:
            raise InputError(
                f"{self._file}: is from a run with other data or options. Delete it, or choose another --out."
            )
        self._network.load_state_dict(state["network"])
        self._average.load_state_dict(state["average"])
        self._optimiser.load_state_dict(state["optimiser"])
        self.schedule = Schedule(**state["schedule"])
        log.info("resuming after %d steps and %.1f minutes", self.schedule.steps, self.schedule.seconds / 60)


def _floating(network: Model) -> list[Tensor]:
    return [value for value in network.state_dict().values() if value.is_floating_point()]


def _keep_freed_memory() -> None:
    """glibc hands every large tensor back to the kernel, and the next step then pays a page fault for each 4 kB."""
    if mallopt := getattr(ctypes.CDLL(None), "mallopt", None):
        for trim_or_mmap_threshold in (-1, -3):
            mallopt(trim_or_mmap_threshold, 1 << 30)
