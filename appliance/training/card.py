"""A bundle's card: what it was trained on, how, and how well it did."""

from appliance.datasets.report import describe, figure, table
from appliance.datasets.scoring import Scores
from appliance.detect.bundle import CARD, Bundle


def write_card(bundle: Bundle, command: str, images: int, effort: str, fp32: Scores, int8: Scores) -> None:
    origin = bundle.origin
    facts = [
        *origin.facts(),
        ("data", f"{'simulated' if origin.simulated else 'real'}: {images} training, {int8.images} validation images"),
        ("training", effort),
        ("mAP50 as FP32", figure(fp32.map50)),
        ("mAP50 as INT8", figure(int8.map50)),
    ]
    warning = "Trained on simulated data: it cannot judge real items.\n\n" if origin.simulated else ""
    (bundle.folder / CARD).write_text(
        f"# {bundle.name}\n\n{warning}{table([('fact', 'value'), *facts])}\n\n"
        f"## Recipe\n\n    {command}\n\n"
        f"## INT8 scores\n\nOn the validation images, which also chose the thresholds.\n\n{describe(int8)}\n",
        "utf-8",
    )
