"""What a model's file says besides its arithmetic. It travels with the graph, into `.armplan` files."""

from __future__ import annotations

from dataclasses import dataclass, replace

from ..errors import UsageError
from .frames import Frame
from .preprocessing import Preprocessing

HEADS = ("yolov5", "yolov8", "end-to-end", "ssd")
MOST_DETECTIONS = 10_000


@dataclass(frozen=True)
class Detection:
    """How a detector's outputs become boxes. None stands for what the model records, or else for the default."""

    head: str | None = None
    """Needed only where the model does not show which kind it has."""

    min_score: float | None = None
    max_overlap: float | None = None
    """A box is dropped if its intersection over union with a better one of its class is above this."""

    max_detections: int | None = None

    def __post_init__(self) -> None:
        if self.head not in (None, *HEADS):
            raise UsageError(f"--head must be one of {', '.join(HEADS)}, not {self.head!r}")
        for flag, share in ("--min-score", self.min_score), ("--max-overlap", self.max_overlap):
            if share is not None and not 0 <= share <= 1:
                raise UsageError(f"{flag} must be from 0 to 1, not {share}")
        if self.max_detections is not None and not 1 <= self.max_detections <= MOST_DETECTIONS:
            raise UsageError(f"--max-detections must be from 1 to {MOST_DETECTIONS}, not {self.max_detections}")

    def over(self, defaults: Detection | None) -> Detection:
        return replace(defaults or self, **{name: value for name, value in vars(self).items() if value is not None})


@dataclass(frozen=True)
class Metadata:
    labels: tuple[str, ...] = ()
    """As they were listed, with a background class if the list had one."""

    task: str | None = None
    """As Ultralytics names it: detect, segment, pose and so on."""

    preprocessing: Preprocessing | None = None
    """What the model's makers ask for."""

    has_normalized_boxes: bool = False
    """The exporter gives boxes in shares of the image's sides."""

    frame: Frame | None = None
    detection: Detection | None = None
    """These two are added to the graph only after it has been quantized."""
