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
from torch import Tensor, nn
from tqdm import tqdm

from appliance.errors import InputError
from appliance.files import replacing
from appliance.learn.train.crops import Batch, Crops
from appliance.learn.train.export import as_floats
from appliance.learn.train.model import Model
from appliance.learn.train.plan import TrainingPlan

log = logging.getLogger(__name__)

# Muon for the convolution kernels and AdamW for the rest.
#
# Muon makes every direction of a kernel's update equally long. torch's own takes only matrices, and works in bfloat16,
# which is several times slower than float32 on a CPU that lacks it.

PEAK_RATE = 4e-3
WARM_UP_STEPS = 30
_MOMENTUM = 0.9
_DECAY = 0.05
_PRETRAINED_SHARE = 0.25
_LEAST_ROWS, _MOST_ROWS = 16, 512


class _Muon(torch.optim.Optimizer):
    def __init__(self, groups: list[dict]) -> None:
        super().__init__(groups, {"lr": PEAK_RATE})

    @torch.no_grad()
    def step(self) -> None:
        pairs = ((group, kernel) for group in self.param_groups for kernel in group["params"])
        for group, kernel in (pair for pair in pairs if pair[1].grad is not None):
            average = self.state[kernel].setdefault("average", torch.zeros_like(kernel))
            average.lerp_(kernel.grad, 1 - _MOMENTUM)
            update = _whiten(kernel.grad.lerp(average, _MOMENTUM).flatten(1))
            kernel.mul_(1 - group["lr"] * _DECAY)
            kernel.sub_(update.view(kernel.shape), alpha=group["lr"] * 0.2 * max(update.shape) ** 0.5)


def _whiten(matrix: Tensor) -> Tensor:
    """`matrix` with its singular values brought near one, by Newton-Schulz steps on its smaller Gram matrix."""
    if matrix.shape[0] > matrix.shape[1]:
        return _whiten(matrix.T).T.contiguous()
    matrix = matrix / (matrix.norm() + 1e-12)
    gram = matrix @ matrix.T
    total = identity = torch.eye(len(gram), device=gram.device)
    for _ in range(4):
        factor = 3.4445 * identity - 4.775 * gram + 2.0315 * gram @ gram
        total = factor @ total
        gram = factor @ gram @ factor
    return total @ matrix


def _suits_muon(layer: nn.Module) -> bool:
    """Output layers have few rows and no use for it, and the widest layers would cost more than they gain."""
    if isinstance(layer, nn.Conv2d) and layer.groups > 1:
        return False
    return isinstance(layer, nn.Conv2d | nn.Linear) and _LEAST_ROWS <= len(layer.weight) <= _MOST_ROWS


class Optimiser:
    def __init__(self, network: Model) -> None:
        kernels = {layer.weight for layer in network.modules() if _suits_muon(layer)}
        gentle = set(network.stages.parameters()) if network.stages.pretrained else set()

        def groups(muon: bool) -> list[dict]:
            chosen = [weight for weight in network.parameters() if (weight in kernels) == muon]
            return [
                {"params": [weight for weight in chosen if weight not in gentle], "share": 1.0},
                {"params": [weight for weight in chosen if weight in gentle], "share": _PRETRAINED_SHARE},
            ]

        self._parts = (_Muon(groups(True)), torch.optim.AdamW(groups(False), weight_decay=0, fused=True))

    def step(self, number: int, progress: float) -> None:
        """Apply and clear the gradients. The rate warms up by steps, and falls to zero as `progress` reaches one."""
        rate = PEAK_RATE * min((number + 1) / WARM_UP_STEPS, 1, 1.25 * (1 - progress))
        for part in self._parts:
            for group in part.param_groups:
                group["lr"] = rate * group["share"]
            part.step()
            part.zero_grad()

    def state_dict(self) -> list[dict]:
        return [part.state_dict() for part in self._parts]

    def load_state_dict(self, states: list[dict]) -> None:
        for part, state in zip(self._parts, states, strict=True):
            part.load_state_dict(state)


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
_BATCH_PIXELS = 16 * 192 * 192
_CHECKS_IN_PATIENCE = 4
_AVERAGED_SHARE = 1 / 20


def batch_size(side: int) -> int:
    return int(np.clip(_BATCH_PIXELS // side**2, 8, 48))


class TrainingRun:
    """`identity` is what must not change between a run and its resumption."""

    def __init__(self, network: Model, plan: TrainingPlan, identity: str) -> None:
        _keep_freed_memory()
        self.device = torch.device("cuda" if torch.cuda.is_available() else "cpu")
        self._network = network.to(self.device, memory_format=torch.channels_last)
        self._average = copy.deepcopy(network)
        self._optimiser = Optimiser(network)
        self._plan = plan
        self._identity = identity
        self._file = plan.out / CHECKPOINT
        self.schedule = Schedule()
        if self._file.exists():
            self._resume(self._file)

    def run(self, crops: Crops, held: Sequence[Batch], count: int, seconds: float, steps_after: float) -> Model:
        """Train on batches of `count` until the steps are done, the loss on `held` stalls, or the time is used."""
        plan = self._plan
        schedule = self.schedule
        rng = np.random.default_rng([plan.seed, schedule.steps])
        patience = plan.patience if self._network.one_loss else 0
        begun = time.monotonic() - schedule.seconds
        saved = schedule.seconds
        smoothed = 0.0
        self._network.train()
        with tqdm(desc="training", total=100, mininterval=2, bar_format="{l_bar}{bar}| {elapsed}{postfix}") as bar:
            try:
                while (progress := schedule.progress(plan.steps, seconds, steps_after)) < 1:
                    loss = self._step(crops, crops.batch(rng, count), progress)
                    schedule.steps, schedule.seconds = schedule.steps + 1, time.monotonic() - begun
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

    def _step(self, crops: Crops, batch: Batch, progress: float) -> float:
        loss, false_scores = self._loss(self._network, batch, progress)
        loss.backward()
        self._optimiser.step(self.schedule.steps, self._network.phase(progress))
        if false_scores is not None:
            crops.note_mistakes(batch, false_scores.float().cpu().numpy())
        pairs = zip(self._average.state_dict().values(), self._network.state_dict().values(), strict=True)
        for average, latest in (pair for pair in pairs if pair[0].is_floating_point()):
            average.lerp_(latest, 1 / (1 + _AVERAGED_SHARE * self.schedule.steps))
        return loss.item()

    @torch.no_grad()
    def _validate(self, held: Sequence[Batch], progress: float) -> float:
        return float(np.mean([self._loss(self._average.eval(), batch, progress)[0].item() for batch in held]))

    def _loss(self, network: Model, batch: Batch, progress: float) -> tuple[Tensor, Tensor | None]:
        x, objects = (torch.from_numpy(each).to(self.device) for each in (as_floats(batch.pixels), batch.objects))
        # Without hardware for it, bfloat16 is several times slower than float32.
        half = torch.cuda.is_bf16_supported(False) if x.is_cuda else torch.cpu._is_avx512_bf16_supported()
        with torch.autocast(self.device.type, torch.bfloat16, enabled=half):
            return network.loss(x, objects, progress)

    def _save(self) -> None:
        state = {
            "identity": self._identity,
            "network": self._network.state_dict(),
            "average": self._average.state_dict(),
            "optimiser": self._optimiser.state_dict(),
            "schedule": asdict(self.schedule),
        }
        with replacing(self._file) as file:
            torch.save(state, file)

    def _resume(self, file: Path) -> None:
        try:
            state = torch.load(file, self.device, weights_only=True)
        except Exception:  # torch's errors share no base class
            raise InputError(f"{file}: is damaged. Delete it, and the run starts from its beginning.") from None
        if state["identity"] != self._identity:
            raise InputError(f"{file}: is from a run with other data or options. Delete it, or choose another --out.")
        self._network.load_state_dict(state["network"])
        self._average.load_state_dict(state["average"])
        self._optimiser.load_state_dict(state["optimiser"])
        self.schedule = Schedule(**state["schedule"])
        log.info("resuming after %d steps and %.1f minutes", self.schedule.steps, self.schedule.seconds / 60)


def _keep_freed_memory() -> None:
    """glibc hands every large tensor back to the kernel, and the next step then pays a page fault for each 4 kB."""
    if mallopt := getattr(ctypes.CDLL(None), "mallopt", None):
        for trim_or_mmap_threshold in (-1, -3):
            mallopt(trim_or_mmap_threshold, 1 << 30)
