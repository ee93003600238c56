"""What a run says of a picture: a classifier's top five, or a detector's boxes in the picture's own pixels."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

import numpy as np
from PIL import Image

import armplan_runtime
from armplan_compiler.adapters.adapter import Adapter, class_count, notify_if_cropped
from armplan_compiler.adapters.detections import DETECTIONS, decode_on_host
from armplan_compiler.adapters.recognise_head import UnknownHead
from armplan_compiler.bundle.manifest import Bundle
from armplan_compiler.errors import UsageError
from armplan_compiler.ir.graph import Array
from armplan_compiler.ir.metadata import Detection
from armplan_compiler.ir.preprocessing import Fit, Preprocessing
from armplan_compiler.ir.signature import Tensor
from armplan_compiler.pipeline import SourceModel
from armplan_runtime.meaning import CLASSIFICATION, DETECTION, Meaning, Prediction

from ..data.frames import as_picture
from ..data.image_files import is_image
from ..data.images import ImageInput
from ..data.sequences import SequenceData
from ..deploy.check_inputs import Interface
from ..listener import SILENT, Listener


@dataclass(frozen=True)
class Picture:
    image: Image.Image
    fit: Fit | None
    """How it was fitted to the plan's input. None for a frame, which is that input."""

    @staticmethod
    def of(data: SequenceData, inputs: Mapping[str, Array], model: Interface) -> "Picture | None":
        if isinstance(data, str | Path) and is_image(Path(data)):
            taken = ImageInput.of(model.inputs, model.preprocessing, SILENT)
            image = taken.reader.read(Path(data))
            return Picture(image, taken.fit(image.size))
        frames = [as_picture(inputs[tensor.name], tensor.frame) for tensor in model.inputs if tensor.frame]
        return Picture(frames[0], None) if frames else None


@dataclass(frozen=True)
class OutputReader:
    meaning: Meaning
    labels: tuple[str, ...]
    outputs: Sequence[Tensor]
    decode: Callable[[Mapping[str, Array]], Mapping[str, Array]] = lambda outputs: outputs

    @staticmethod
    def for_picture(source: SourceModel | Bundle, outputs: Sequence[Tensor], listener: Listener) -> "OutputReader":
        """For a plan that does not say what its outputs mean. Raises UnknownHead if nothing else shows it."""
        if class_count(outputs):
            return OutputReader(Meaning(CLASSIFICATION, outputs[0].name), (), outputs)
        if isinstance(source, Bundle):
            raise UnknownHead(f"the bundle {source.folder} gives neither classes nor boxes. Compile it with --detect.")
        graph = source.imported
        graph = replace(graph, metadata=replace(graph.metadata, detection=Detection()))
        adapter = Adapter.of(graph, bool(source.options.adapting.labels), SILENT.notice)
        assert adapter.head
        listener.notice(
            f"the boxes of this {adapter.head.kind} head are decoded on the host; --detect puts that in the plan"
        )
        quantization = {tensor.name: tensor.quantization for tensor in outputs if tensor.quantization}
        decode = partial(decode_on_host, quantization=quantization, head=adapter.head, fit=adapter.fit(graph))
        return OutputReader(DETECTIONS, adapter.labels, (), decode)

    def read(self, outputs: Mapping[str, Array], picture: Picture | None) -> list[Prediction]:
        steps = next((x.quantization for x in self.outputs if x.name == self.meaning.scores), None)
        outputs = self.decode(outputs)
        scores = outputs[self.meaning.scores]
        tensor = armplan_runtime.Tensor(scores.shape, scores.dtype, **vars(steps) if steps else {})
        found = self.meaning.predictions(outputs, {self.meaning.scores: tensor}, self.labels)
        return in_picture(found, picture.fit) if picture and picture.fit else found


def in_picture(predictions: Sequence[Prediction], fit: Fit) -> list[Prediction]:
    gains, offsets = fit.to_picture
    return [
        replace(one, box=tuple(np.clip(one.box * gains + offsets, 0, fit.picture * 2).tolist())) if one.box else one
        for one in predictions
    ]


def output_reader(
    source: SourceModel | Bundle,
    model: Interface,
    outputs: Sequence[Tensor],
    picture: Picture | None,
    draws: bool,
    listener: Listener,
) -> OutputReader | None:
    """None where there is nothing to predict. To draw, there must be."""
    if draws and not picture:
        raise UsageError("--draw needs one picture. Give --data an image or, with --frame, a frame.")
    described = source if isinstance(source, Bundle) else source.optimized.graph
    reader = OutputReader(described.meaning, described.labels, outputs) if described.meaning else None
    if not reader and picture and (draws or picture.fit):
        try:
            reader = OutputReader.for_picture(source, outputs, listener)
        except UnknownHead as error:
            if draws:
                raise
            if error.resembles_one:
                listener.notice(str(error))
    if reader and reader.meaning.task == DETECTION and picture and picture.fit:
        notify_if_cropped(
            model.preprocessing or Preprocessing(), picture.fit.picture, picture.fit.size, listener.notice
        )
    return reader
