"""A bundle round somebody else's model, with thresholds from a labelled folder where there is one."""

import hashlib
import logging
from collections.abc import Callable, Collection
from dataclasses import replace
from pathlib import Path

import numpy as np
import onnx
from onnx import helper, numpy_helper

from appliance.errors import InputError
from appliance.learn.datasets.folder import read_held_out
from appliance.learn.report import describe, new_card
from appliance.learn.scoring import Scores, is_defective, predict_unseen, score
from appliance.learn.thresholds import choose_thresholds
from appliance.vision.detect.bundle import MAX_MODEL_BYTES, Bundle, Manifest, Origin
from appliance.vision.detect.detector import Detector, open_session
from appliance.vision.detect.preprocess import Preprocess
from appliance.vision.detect.ultralytics import UltralyticsDecoder, WrongOutput, stated

log = logging.getLogger(__name__)

# Which scores an exported YOLO model can give at all.
#
# Pictures cannot show that: a sound INT8 model scores exactly 0 on most of them too. So the sigmoids that make the
# scores are replaced by a level of our own, and the output shows what quantisation and suppression leave of it.

_LEVEL = "linesift_level"
_LEARNT = ("Conv", "Gemm", "MatMul")
_HIGHEST, _LOWEST = 0.999, 0.001
_HALVINGS = 10


def score_range(model: bytes) -> tuple[float, float | None]:
    """The lowest score over 0 that gets through, and the highest. That is None if no sigmoid makes the scores."""
    graph_model = onnx.shape_inference.infer_shapes(model)
    stated_floor = _suppression_floor(graph_model.graph)
    if not _drive_scores(graph_model.graph):
        return stated_floor, None
    decoder = UltralyticsDecoder(open_session(graph_model.SerializeToString(), 1))

    def score_at(level: float) -> float:
        level_input = {_LEVEL: np.array(level, np.float32)}
        return float(decoder.candidates(np.zeros((1, 1, decoder.channels), np.uint8), level_input)[1].max(initial=0))

    return max(stated_floor, _lowest_level(score_at)), score_at(_HIGHEST)


def _lowest_level(score_at: Callable[[float], float]) -> float:
    if score_at(_LOWEST) > 0:
        return 0.0
    lost = _LOWEST
    kept = _HIGHEST
    for _ in range(_HALVINGS):
        middle = (lost + kept) / 2
        lost, kept = (lost, middle) if score_at(middle) > 0 else (middle, kept)
    return round(kept, 2)


def _suppression_floor(graph: onnx.GraphProto) -> float:
    constants = {tensor.name: tensor for tensor in graph.initializer}
    constants |= {node.output[0]: node.attribute[0].t for node in graph.node if node.op_type == "Constant"}
    thresholds = [node.input[4] for node in graph.node if node.op_type == "NonMaxSuppression" and len(node.input) > 4]
    values = (numpy_helper.to_array(constants[name]) for name in thresholds if name in constants)
    return round(max((float(value.max()) for value in values), default=0.0), 4)


def _drive_scores(graph: onnx.GraphProto) -> bool:
    """Replaces each sigmoid that no learnt layer follows. Gives whether there was one."""
    types = {value.name: value.type.tensor_type.elem_type for value in (*graph.value_info, *graph.output)}
    feeds_a_layer: set[str] = set()
    nodes: list[onnx.NodeProto] = []
    for node in reversed(graph.node):
        if any(kind in node.op_type for kind in _LEARNT) or feeds_a_layer.intersection(node.output):
            feeds_a_layer.update(node.input)
        elif node.op_type in ("Sigmoid", "QLinearSigmoid"):
            nodes += reversed(_level_in_place_of(node, types.get(node.output[0], onnx.TensorProto.FLOAT)))
            continue
        nodes.append(node)
    if len(nodes) == len(graph.node):
        return False
    graph.CopyFrom(helper.make_graph(nodes[::-1], graph.name, graph.input, graph.output, graph.initializer))
    graph.input.append(helper.make_tensor_value_info(_LEVEL, onnx.TensorProto.FLOAT, []))
    return True


def _level_in_place_of(sigmoid: onnx.NodeProto, float_type: int) -> list[onnx.NodeProto]:
    logits = sigmoid.input[0]
    (scores,) = sigmoid.output
    shape, level = f"{scores}/shape", f"{scores}/level"
    if sigmoid.op_type == "QLinearSigmoid":
        last = helper.make_node("QuantizeLinear", [level, *sigmoid.input[3:]], [scores])
    else:
        last = helper.make_node("Cast", [level], [scores], to=float_type)
    return [helper.make_node("Shape", [logits], [shape]), helper.make_node("Expand", [_LEVEL, shape], [level]), last]


# A bundle round somebody else's model, with thresholds from a labelled folder where there is one.

DEFAULT_THRESHOLD = 0.25
_LOW_FLOOR = 0.01
_EXPORT = "Export it with: yolo export model=best.pt format=onnx"
_NO_REJECTS = "so it would pass every part. An INT8 export does this if its last layers were quantised."


def wrap(
    file: Path, out: Path, origin: Origin, harmless: Collection[str], data: Path | None, threads: int
) -> Scores | None:
    model, metadata, reader = _open(file)
    classes, _ = stated(metadata)
    if len(set(classes)) < len(classes) or not set(harmless) < set(classes):
        raise InputError(f"{file}: its classes are {', '.join(classes)}. They must differ, and --harmless name some.")
    manifest = Manifest(
        arch="ultralytics",
        sha256=hashlib.sha256(model).hexdigest(),
        origin=origin,
        preprocess=Preprocess(channels=reader.channels),
        classes=tuple(classes),
        rejecting=tuple(name for name in classes if name not in harmless),
        thresholds=dict.fromkeys(classes, DEFAULT_THRESHOLD),
    )
    bundle = Bundle(out.absolute(), manifest, model)
    scores = None
    floor, highest = _score_range(file, model, reader)
    if data:
        samples, predictions, _ = predict_unseen(Detector(bundle, threads), read_held_out(data, with_faulty=True))
        found = np.array([seen.score for seen in predictions])
        highest = max(highest, found.max())
        if (defective := is_defective(samples, manifest)).any() and not found[defective].any():
            raise InputError(f"{file}: scores 0 on every defective image in {data}, {_NO_REJECTS} {_EXPORT}")
        chosen = choose_thresholds(samples, predictions, manifest, None)
        manifest = manifest.model_copy(update={"thresholds": {name: max(chosen[name], floor) for name in chosen}})
        scores = score(samples, predictions, manifest)
    if highest < min(manifest.thresholds[name] for name in manifest.rejecting):
        raise InputError(f"{file}: can give no score over {highest:.2g}, {_NO_REJECTS} {_EXPORT}")
    facts = [("model", f"{file.name}, as exported"), ("its licence", metadata.get("license", "-"))]
    if floor > _LOW_FLOOR:
        log.warning("the model drops every score under %g itself, so no lower threshold has any effect", floor)
        facts.append(("lowest score", f"{floor:g}, fixed in the model"))
    proof = f"On the images that chose the thresholds.\n\n{describe(scores)}" if scores else "Not measured."
    replace(bundle, manifest=manifest).save(new_card(bundle, facts, {"Scores": proof}))
    return scores


def _score_range(file: Path, model: bytes, reader: UltralyticsDecoder) -> tuple[float, float]:
    """The lowest score over 0 that the model can give, and the highest."""
    shape = (64, 64, reader.channels)
    pictures = [np.full(shape, level, np.uint8) for level in (0, 128, 255)]
    noise = np.random.default_rng(0).integers(0, 256, shape, np.uint8)
    pictures += [noise[:cells, :cells].repeat(64 // cells, 0).repeat(64 // cells, 1) for cells in (2, 4, 8, 64)]
    try:
        seen = max(float(reader.candidates(picture)[1].max(initial=0)) for picture in pictures)
        floor, highest = score_range(model)
    except WrongOutput as error:
        raise InputError(f"{file}: {error} {_EXPORT}") from None
    except Exception as error:  # ONNX Runtime's errors share no base class
        raise InputError(f"{file}: does not run on one image ({error}). {_EXPORT} batch=1") from None
    if highest is None:
        highest = float(seen > 0)
    if highest > 0 and floor > DEFAULT_THRESHOLD:
        raise InputError(
            f"{file}: drops every score under {floor:g} itself, so fainter defects would pass whatever the threshold. "
            f"{_EXPORT} nms=False"
        )
    return min(floor, DEFAULT_THRESHOLD), highest


def _open(file: Path) -> tuple[bytes, dict[str, str], UltralyticsDecoder]:
    if file.stat().st_size > MAX_MODEL_BYTES:
        raise InputError(f"{file}: over {MAX_MODEL_BYTES >> 20} MiB. Export a smaller model.")
    model = file.read_bytes()
    try:
        session = open_session(model, 1)
    except Exception:
        raise InputError(f"{file}: is not an ONNX model that stands in one file. {_EXPORT}") from None
    metadata = session.get_modelmeta().custom_metadata_map
    try:
        reader = UltralyticsDecoder(session)
    except (LookupError, ValueError, TypeError, SyntaxError):
        raise InputError(f"{file}: lacks the class names and size that Ultralytics writes. {_EXPORT}") from None
    if metadata.get("task") != "detect" or "RTDETR" in metadata.get("description", "").upper().replace("-", ""):
        raise InputError(f"{file}: is not a YOLO model for the task 'detect'. Export one that is.")
    return model, metadata, reader
