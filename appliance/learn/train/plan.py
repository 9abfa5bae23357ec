"""What a training run was asked to do, and what it does."""

from dataclasses import dataclass
from pathlib import Path

from appliance.vision.detect.bundle import Arch
from appliance.vision.detect.preprocess import Preprocess


@dataclass(frozen=True)
class TrainingPlan:
    """The options of `linesift train`. None leaves the choice to the data."""

    data: Path
    out: Path
    arch: Arch
    minutes: float | None
    steps: int | None
    patience: int
    batch: int | None
    max_ms: float | None
    net: str | None
    pretrained: bool
    weights: Path | None
    size: int | None
    scale: float | None
    crop: int | None
    level: bool | None
    flips: str | None
    jitter: float | None
    mosaic: float
    overlay: float | None
    mirrors: str | None
    schedule: str
    anchors: str
    branches: tuple[int, ...]
    modules: bool
    harmless: tuple[str, ...]
    false_rejects: float | None
    start: Path | None
    seed: int
    threads: int


@dataclass(frozen=True)
class Recipe:
    """A plan with every choice made. `shrink` is how much smaller the pictures were made for `--max-ms`."""

    net: str
    preprocess: Preprocess
    shrink: float
    mirrors: str
    crop: int
    batch: int
    flips: str
    jitter: float
    overlay: float
    steps: int | None
    minutes: float
    pretrained_share: float

    def options(self) -> str:
        """As a user would give them."""
        prepare = self.preprocess
        words = [
            f"--net {self.net}",
            f"--size {prepare.size}" if prepare.size else f"--scale {prepare.scale:g}",
            "--level" if prepare.level else "--no-level",
            f"--mirrors {self.mirrors or 'none'}",
            f"--crop {self.crop} --batch {self.batch} --flips {self.flips}",
            f"--jitter {self.jitter:g} --overlay {self.overlay:g}",
            *([f"--steps {self.steps}"] if self.steps else []),
            f"--minutes {self.minutes:g}",
        ]
        return " ".join(words)
