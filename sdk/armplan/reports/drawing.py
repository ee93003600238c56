"""Draws predictions on their picture."""

import colorsys
import io
from collections.abc import Sequence
from pathlib import Path

from PIL import Image, ImageDraw, ImageFont

from armplan_compiler.errors import UsageError
from armplan_runtime.meaning import Prediction

from ..output_files import check_destination, write_file
from ..text import printable

FORMATS = {".png": "PNG", ".jpg": "JPEG", ".jpeg": "JPEG", ".bmp": "BMP", ".webp": "WEBP"}
GOLDEN_RATIO = 0.618
"""Steps of this share of the colour wheel keep neighbouring classes far apart."""


def check_drawing(file: Path, sources: Sequence[Path]) -> None:
    check_destination("--draw", file, sources)
    if file.suffix.lower() not in FORMATS:
        raise UsageError(f"cannot draw to {file}. Give --draw a name that ends in one of {', '.join(FORMATS)}.")


def draw_predictions(picture: Image.Image, predictions: Sequence[Prediction], file: Path) -> None:
    """A classifier's are listed in the top left corner."""
    image = picture.convert("RGB")
    canvas, text_size = ImageDraw.Draw(image), max(10, max(image.size) // 45)
    font, margin = ImageFont.load_default(text_size), max(2, text_size // 6)
    line_height = text_size + 2 * margin
    for prediction in predictions:
        if (box := prediction.box) and box[0] <= box[2] and box[1] <= box[3]:
            canvas.rectangle(box, outline=_colour(prediction), width=margin)
    for rank, prediction in reversed(list(enumerate(predictions))):  # The best is drawn last, so nothing covers it.
        caption = f"{printable(prediction.label or f'class {prediction.class_index}')} {prediction.score:.2f}"
        width = canvas.textlength(caption, font) + 2 * margin
        left, top = (prediction.box[0], prediction.box[1] - line_height) if prediction.box else (0, rank * line_height)
        left, top = max(0, min(left, image.width - width)), max(0, top)
        canvas.rectangle((left, top, left + width, top + line_height), _colour(prediction))
        canvas.text((left + margin, top + margin / 2), caption, "black", font)
    encoded = io.BytesIO()
    image.save(encoded, FORMATS[file.suffix.lower()])
    write_file(file, encoded.getvalue())


def _colour(prediction: Prediction) -> tuple[int, ...]:
    return tuple(round(255 * x) for x in colorsys.hsv_to_rgb((0.3 + prediction.class_index * GOLDEN_RATIO) % 1, 0.6, 1))
