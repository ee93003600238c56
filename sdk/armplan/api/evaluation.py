"""Top-1 and top-5 accuracy of classifiers, and mAP of detectors, measured where they will run."""

import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np

from armplan_boards import Board
from armplan_compiler.errors import UsageError
from armplan_compiler.ir.graph import Array
from armplan_compiler.ir.preprocessing import Preprocessing
from armplan_compiler.quantizer.samples import evenly_spaced, read_with_progress
from armplan_runtime.meaning import DETECTION

from ..data.annotations import Annotations, holds_boxes, read_annotations
from ..data.inputs import describe
from ..data.labels import LabelledData
from ..deploy.fleet import Fleet, Outcome
from ..listener import SILENT, Listener
from ..reports.types import DetectionEvaluation, Evaluation, Score
from ..transports.target import Target
from .job import Job
from .mean_average_precision import NamedJob, detecting, score_detectors
from .model import Model
from .remote_model import RemoteModel
from .sharing import AllBoardsFailed, Boards, OneBoard, grouped

NO_ANSWER = -1


def evaluate(
    sources: Sequence[Model | Path | str],
    data: LabelledData,
    board: Board | str | None = None,
    target: Target | None = None,
    threads: int | None = None,
    listener: Listener = SILENT,
) -> Evaluation | DetectionEvaluation:
    """Scores models or bundles side by side. A model that is to be quantized is scored in float as well."""
    _, score = _prepared(sources, data, board, target, threads, listener)
    return score(OneBoard(listener))


def evaluate_on(
    targets: Sequence[Target],
    sources: Sequence[Model | Path | str],
    data: LabelledData,
    board: Board | str | None = None,
    threads: int | None = None,
    listener: Listener = SILENT,
) -> Fleet[Evaluation | DetectionEvaluation]:
    """Like boards divide the samples, and share one report. One board's failure loses no other's results."""
    job, score = _prepared(sources, data, board, targets[0], threads, listener)
    reports: dict[str, Evaluation | DetectionEvaluation] = {}
    with grouped(job, targets, listener) as (groups, failures):
        for boards in groups:
            with suppress(AllBoardsFailed):
                report = replace(score(boards), shares=boards.shares)
                reports |= {str(target.name): report for target in boards.targets}
            failures += boards.failures
    outcomes = {host: Outcome(host, report) for host, report in reports.items()}
    outcomes |= {x.host: Outcome(x.host, None, x.error, x.exit_status) for x in failures}
    status = max(outcome.exit_status for outcome in outcomes.values())
    return Fleet(tuple(outcomes[str(target.name)] for target in targets), status)


def _prepared(
    sources: Sequence[Model | Path | str],
    data: LabelledData,
    board: Board | str | None,
    target: Target | None,
    threads: int | None,
    listener: Listener,
) -> tuple[Job, Callable[[Boards], Evaluation | DetectionEvaluation]]:
    """The first model's job, and a function that scores every model on some boards."""
    if data.limit is not None and data.limit < 1:
        raise UsageError(f"--limit must be at least 1, not {data.limit}")
    truth = _true_boxes(data, listener)
    versions = [version for source in sources for version in _versions(detecting(source) if truth else source)]
    jobs = [Job(source, board, target, threads, listener) for _, source in versions]
    # A float model records no preprocessing, and must get the same inputs as its quantized version.
    recorded = next((replace(job.preprocessing, built_in=False) for job in jobs if job.preprocessing), None)
    named = [(name, job, job.preprocessing or recorded) for (name, _), job in zip(versions, jobs, strict=True)]
    if truth:
        return jobs[0], partial(score_detectors, named, truth, data, listener)
    return jobs[0], partial(_score_classifiers, named, data, listener)


def _true_boxes(data: LabelledData, listener: Listener) -> Annotations | None:
    if not (isinstance(data.source, Path | str) and holds_boxes(Path(data.source))):
        return None
    return read_annotations(Path(data.source), Path(data.images) if data.images else None, listener)


def _score_classifiers(jobs: Sequence[NamedJob], data: LabelledData, listener: Listener, boards: Boards) -> Evaluation:
    scores, answers = [], []
    for name, job, preprocessing in jobs:
        labels, ranked = _rank(job, data, preprocessing, f"Scoring {name}", listener, boards)
        answers.append(ranked[:, 0])
        hits = ranked == labels[:, None]
        same = float(np.mean(answers[-1] == answers[0]))
        scores.append(Score(name, float(hits[:, 0].mean()), float(hits.any(1).mean()), same))
    if np.mean(answers[0] == labels + 1) > max(0.2, 2 * scores[0].top1):
        listener.notice(f"the answers are often one above the labels. Try --label-offset {data.label_offset + 1}")
    return Evaluation(len(labels), tuple(scores))


def _versions(source: Model | Path | str) -> list[tuple[str, Model | Path | str]]:
    if not isinstance(source, Model):
        return [(str(source), source)]
    if not source.options.quantize:
        return [(source.files[0].name, source)]
    original = Model(*source.files, options=replace(source.options, quantize=False))
    return [("float", original), (f"int{source.options.weight_bits}", source)]


def _rank(
    job: Job, data: LabelledData, preprocessing: Preprocessing | None, task: str, listener: Listener, boards: Boards
) -> tuple[Array, Array]:
    """The labels, and for each sample the five best classes."""
    count = _class_count(job)
    samples, labels = data.open(job.inputs, preprocessing, listener, count, job.labels)
    if outside := [label for label in labels.tolist() if not 0 <= label < count]:
        raise UsageError(
            f"the label {outside[0]} is outside the model's classes, 0 to {count - 1}. "
            "Check the labels and --label-offset."
        )
    indices = evenly_spaced(range(len(samples)), data.limit or len(samples))

    def rank(model: RemoteModel, share: Sequence[int], listener: Listener) -> Iterator[Array]:
        for outputs in model.run_many(read_with_progress(samples, share, task, listener.step), independent=True):
            scores = outputs[job.outputs[0].name].astype(float).ravel()
            best = np.argsort(-scores, kind="stable")[:5]
            yield np.full_like(best, NO_ANSWER) if np.isnan(scores).any() else best.copy()

    ranked = boards.map(job, indices, rank)
    if with_nan := sum(best[0] == NO_ANSWER for best in ranked):
        listener.warn(f"the scores of {with_nan} of the {len(indices)} samples hold NaN, so they count as wrong")
    return labels[indices], np.array(ranked)


def _class_count(job: Job) -> int:
    if job.meaning and job.meaning.task == DETECTION:
        raise UsageError(
            "a detector is scored on boxes. Give --data a COCO JSON file, or images with YOLO .txt labels."
        )
    shape = job.outputs[0].shape
    if len(job.outputs) > 1 or not 1 < math.prod(shape) == max(shape):
        found = ", ".join(f"{tensor.name!r} ({describe(tensor)})" for tensor in job.outputs)
        raise UsageError(f"accuracy needs one output with a score for each class, not {found}. Pick it with --output.")
    return math.prod(shape)
