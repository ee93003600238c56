"""Draws moving shapes in place of a camera. It writes video.mp4, and labelled/ with pictures and YOLO labels."""

import colorsys
import subprocess
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw

NAMES = ("circle", "square", "triangle")
WIDTH, HEIGHT = 640, 480
VIDEO_SEED, VIDEO_FRAMES, LABELLED_PICTURES = 3005, 50, 100


@dataclass(frozen=True)
class Shape:
    kind: int
    x: float
    y: float
    side: float
    hue: float

    @property
    def box(self) -> tuple[float, float, float, float]:
        half = self.side / 2
        return self.x - half, self.y - half, self.x + half, self.y + half


def scene(seed: int, frame: int = 0) -> tuple[Image.Image, list[Shape]]:
    """Each shape circles about a place of its own, in one of six parts of the picture."""
    random = np.random.default_rng(seed)
    patches = random.integers(20, 110, (4, 5, 3), np.uint8)
    picture, shapes = Image.fromarray(patches).resize((WIDTH, HEIGHT), Image.Resampling.BILINEAR), []
    for part in random.permutation(6)[: random.integers(2, 6)]:
        side, angle = random.uniform(70, 160), random.uniform(0, 2 * np.pi) + frame / 8
        radius = random.uniform(0.3, 1) * (WIDTH / 3 - side) / 2
        x, y = (part % 3 + 0.5) * WIDTH / 3 + radius * np.cos(angle), (part // 3 + 0.5) * HEIGHT / 2
        shapes.append(Shape(int(random.integers(len(NAMES))), x, y + radius * np.sin(angle), side, random.random()))
        _draw(ImageDraw.Draw(picture), shapes[-1])
    return picture, shapes


def _draw(canvas: ImageDraw.ImageDraw, shape: Shape) -> None:
    left, top, right, bottom = shape.box
    colour = tuple(round(255 * level) for level in colorsys.hsv_to_rgb(shape.hue, 0.6, 0.95))
    if NAMES[shape.kind] == "triangle":
        canvas.polygon([(left, bottom), (right, bottom), (shape.x, top)], colour)
    else:
        (canvas.ellipse if NAMES[shape.kind] == "circle" else canvas.rectangle)(shape.box, colour)


def write_labelled(folder: Path, count: int) -> None:
    for part in "images", "labels":
        (folder / part).mkdir(parents=True, exist_ok=True)
    for seed in range(count):
        picture, shapes = scene(seed)
        picture.save(folder / f"images/{seed}.jpg", quality=90)
        lines = (f"{s.kind} {s.x / WIDTH} {s.y / HEIGHT} {s.side / WIDTH} {s.side / HEIGHT}\n" for s in shapes)
        (folder / f"labels/{seed}.txt").write_text("".join(lines))


def write_video(file: Path) -> None:
    frames = b"".join(scene(VIDEO_SEED, frame)[0].tobytes() for frame in range(VIDEO_FRAMES))
    command = f"ffmpeg -loglevel error -y -f rawvideo -pix_fmt rgb24 -s {WIDTH}x{HEIGHT} -i - -pix_fmt yuv420p"
    subprocess.run([*command.split(), file], input=frames, check=True)


if __name__ == "__main__":
    write_labelled(Path("labelled"), LABELLED_PICTURES)
    write_video(Path("video.mp4"))
