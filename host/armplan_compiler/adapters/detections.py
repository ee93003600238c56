"""Decodes a head's outputs and suppresses overlapping boxes. Only the first step looks at every candidate."""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from armplan_runtime.meaning import DETECTION, Meaning

from ..importers.lowerings import indexing, masks, suppression
from ..ir import builder, ops
from ..ir.graph import FLOAT32, INT32, Array, Graph, Node, Quantization, apply, constant, named
from ..ir.lengths import with_measured_lengths
from ..ir.metadata import Detection
from ..ir.preprocessing import Fit
from .head import Head

DEFAULTS = Detection(min_score=0.25, max_overlap=0.45, max_detections=100)
DETECTIONS = Meaning(DETECTION, scores="scores", boxes="boxes", classes="classes")


def with_detections(graph: Graph, head: Head, fit: Fit, options: Detection) -> Graph:
    """The outputs become those that DETECTIONS names, with boxes in the pixels of the fit's picture."""
    with named("detections"):
        outputs = _decoded(_real(graph.outputs, graph.quantization), head, fit, options)
    decoded = replace(
        graph,
        outputs=outputs,
        quantization={name: steps for name, steps in graph.quantization.items() if name in graph.inputs},
        axis_names={name: axes for name, axes in graph.axis_names.items() if name in graph.inputs},
        meaning=DETECTIONS,
    )
    return with_measured_lengths(decoded)


def decode_on_host(
    outputs: Mapping[str, Array], quantization: Mapping[str, Quantization], head: Head, fit: Fit
) -> dict[str, Array]:
    """What the plan would have given with --detect."""
    nodes = _decoded(_real({name: constant(x) for name, x in outputs.items()}, quantization), head, fit, Detection())
    return {name: builder.known(node, name) for name, node in nodes.items()}


def _real(outputs: Mapping[str, Node], quantization: Mapping[str, Quantization]) -> dict[str, Node]:
    return {
        name: apply(ops.Dequantize(quantization[name]), x) if name in quantization else builder.cast(x, FLOAT32)
        for name, x in outputs.items()
    }


def _decoded(outputs: Mapping[str, Node], head: Head, fit: Fit, options: Detection) -> dict[str, Node]:
    # No overlap is above 1, so by default boxes that the head has already chosen are only sorted.
    options = options.over(replace(DEFAULTS, max_overlap=1.0) if head.classes else DEFAULTS)
    assert options.min_score is not None and options.max_overlap is not None and options.max_detections
    # Heads pad their rows with scores of 0.
    min_score = max(options.min_score, float(np.finfo(FLOAT32).tiny))
    # A score is never above its objectness.
    candidates = masks.true_positions(
        builder.binary("less_equal", min_score, (head.objectness or head.scores).best(outputs))
    )
    if not candidates.size:
        return _named(constant(np.zeros((0, 4), FLOAT32)), constant([], FLOAT32), constant([], INT32))
    all_scores = head.scores.rows(outputs, candidates)
    scores = builder.reduce("max", all_scores, [1])
    if head.objectness:
        scores = builder.mul(scores, head.objectness.rows(outputs, candidates))
    if head.classes:
        classes = builder.sub(builder.unary("round", head.classes.rows(outputs, candidates)), head.first_class)
    else:
        classes = indexing.arg_max(all_scores, 1, FLOAT32, keep_axis=True)
    corners = _corners(head.boxes.rows(outputs, candidates), head.box_order)

    select = ops.SelectDetections(options.max_detections, min_score, options.max_overlap)
    picks = apply(select, builder.concat([corners, classes], 1), builder.reshape(scores, (1, candidates.size)))
    kept = builder.narrow(builder.reshape(picks, [-1]), 0, 0, suppression.detection_count(picks))
    scores, classes = (builder.gather(builder.reshape(x, [candidates.size]), kept) for x in (scores, classes))
    return _named(_in_picture(builder.gather(corners, kept), head, fit), scores, builder.cast(classes, INT32))


def _corners(boxes: Node, order: str) -> Node:
    """Left, top, right and bottom."""
    if order == "xywh":
        return suppression.corners_around_centres(boxes)
    return builder.gather(boxes, constant([1, 0, 3, 2], INT32), 1) if order == "yxyx" else boxes


def _in_picture(corners: Node, head: Head, fit: Fit) -> Node:
    gains, offsets = fit.to_picture
    moved = builder.add(builder.mul(corners, gains * (fit.size * 2 if head.is_normalized else 1)), offsets)
    return builder.binary("min", builder.clip(moved, 0), fit.picture * 2)


def _named(boxes: Node, scores: Node, classes: Node) -> dict[str, Node]:
    return {"boxes": boxes, "scores": scores, "classes": classes}
