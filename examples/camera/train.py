"""Trains the detector on drawn scenes, and writes shapes.onnx with a head and metadata like YOLOv8's. Needs PyTorch."""

import numpy as np
import onnx
import torch
from PIL import Image, ImageOps
from scenes import HEIGHT, LABELLED_PICTURES, NAMES, WIDTH, scene
from torch import nn

SIZE, STRIDE = 128, 8
SCENES, STEPS, BATCH = 2000, 1500, 16
CELLS = (np.indices((SIZE // STRIDE,) * 2, np.float32)[::-1].reshape(2, -1) + 0.5) * STRIDE
"""The x and the y of each cell's centre."""


class Detector(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        layers: list[nn.Module] = []
        for before, after, stride in (3, 8, 2), (8, 16, 2), (16, 24, 2), (24, 24, 1), (24, 24, 1):
            layers += [nn.Conv2d(before, after, 3, stride, 1, bias=False), nn.BatchNorm2d(after), nn.ReLU()]
        self.features = nn.Sequential(*layers)
        self.boxes, self.classes = nn.Conv2d(24, 4, 1), nn.Conv2d(24, len(NAMES), 1)

    def forward(self, images: torch.Tensor) -> torch.Tensor:
        """For each cell: a box's centre and sides in pixels, and a score for each class."""
        features = self.features(images)
        boxes, scores = self.boxes(features).flatten(2) * STRIDE, self.classes(features).flatten(2).sigmoid()
        return torch.cat([boxes[:, :2] + torch.from_numpy(CELLS), boxes[:, 2:] + 3 * STRIDE, scores], 1)


def sample(seed: int) -> tuple[torch.Tensor, torch.Tensor]:
    """A letterboxed picture, and the output wanted for it. The cells around a shape's centre must find it."""
    (picture, shapes), gain = scene(seed), SIZE / WIDTH
    resample = Image.Resampling.NEAREST if seed % 2 else Image.Resampling.BILINEAR
    pixels = np.array(ImageOps.pad(picture, (SIZE, SIZE), resample)).transpose(2, 0, 1)
    wanted = np.zeros((4 + len(NAMES), CELLS.shape[1]), np.float32)
    for shape in shapes:
        box = np.array([[shape.x], [shape.y + (WIDTH - HEIGHT) / 2], [shape.side], [shape.side]]) * gain
        near = np.abs(CELLS - box[:2]).max(0) < STRIDE
        wanted[:4, near], wanted[4 + shape.kind, near] = box, 1
    return torch.from_numpy(pixels), torch.from_numpy(wanted)


def train() -> Detector:
    torch.manual_seed(0)
    seeds = range(LABELLED_PICTURES, LABELLED_PICTURES + SCENES)  # The pictures in labelled/ are held out.
    pixels, outputs = (torch.stack(parts) for parts in zip(*map(sample, seeds), strict=True))
    model = Detector()
    optimizer = torch.optim.AdamW(model.parameters())
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimizer, 0.02, total_steps=STEPS)
    for batch in torch.randint(SCENES, (STEPS, BATCH)):
        found, wanted = model(pixels[batch] / 255), outputs[batch]
        box_errors = (found - wanted)[:, :4].abs().mean(1)[wanted[:, 4:].sum(1) > 0]
        optimizer.zero_grad()
        (box_errors.mean() + 60 * nn.functional.binary_cross_entropy(found[:, 4:], wanted[:, 4:])).backward()
        optimizer.step()
        schedule.step()
    return model.eval()


if __name__ == "__main__":
    example = (torch.zeros(1, 3, SIZE, SIZE),)
    torch.onnx.export(train(), example, "shapes.onnx", input_names=["images"], output_names=["output0"], dynamo=False)
    exported = onnx.load("shapes.onnx")
    onnx.helper.set_model_props(exported, {"task": "detect", "names": str(dict(enumerate(NAMES)))})
    onnx.save(exported, "shapes.onnx")
