"""Which files are images, and their pixels in 8 bits."""

from pathlib import Path

import numpy as np
from PIL import Image, ImageOps, TiffImagePlugin, UnidentifiedImageError

from armplan_compiler.errors import UsageError

from ..listener import Listener

READABLE_SUFFIXES = (
    ".apng", ".avif", ".bmp", ".dds", ".dib", ".gif", ".ico", ".j2c", ".j2k", ".jfif", ".jp2", ".jpe", ".jpeg", ".jpf",
    ".jpg", ".jpx", ".mpo", ".pbm", ".pcx", ".pfm", ".pgm", ".png", ".pnm", ".ppm", ".psd", ".qoi", ".ras", ".sgi",
    ".tga", ".tif", ".tiff", ".webp", ".xbm", ".xpm",
)  # fmt: skip
UNREADABLE_SUFFIXES = (
    ".arw", ".cr2", ".cr3", ".dcm", ".dng", ".eps", ".exr", ".fits", ".hdr", ".heic", ".heif", ".jxl", ".nef", ".orf",
    ".pam", ".raf", ".raw", ".rw2", ".svg", ".xcf",
)  # fmt: skip
"""These are images too, so messages name the format rather than call them something else."""

DECODER_ERRORS = (
    OSError, ValueError, SyntaxError, EOFError, LookupError, TypeError, RuntimeError, OverflowError,
    Image.DecompressionBombError,
)  # fmt: skip
"""What Pillow's plugins raise on a damaged file."""

FORMATS_WITH_MAIN_FRAME = ("MPO", "PSD")
"""Their further frames are a camera's previews and an editor's layers."""


def is_image(path: Path) -> bool:
    return path.suffix.lower() in READABLE_SUFFIXES + UNREADABLE_SUFFIXES


def is_readable(path: Path) -> bool:
    return path.suffix.lower() not in UNREADABLE_SUFFIXES


def unreadable_format(path: Path) -> str:
    return f"armplan does not read {path.suffix.lower()} images. Convert them to PNG or JPEG."


class ImageReader:
    """Gives each kind of warning once, since a data set's files tend to be alike."""

    def __init__(self, listener: Listener) -> None:
        self._listener = listener
        self._warned: set[str] = set()

    def read(self, file: Path) -> Image.Image:
        """Returns the first frame as RGBA, with its EXIF rotation applied."""
        if not is_readable(file):
            raise UsageError(f"cannot read {file}: {unreadable_format(file)}")
        try:
            with Image.open(file) as image:
                if getattr(image, "is_animated", False) and image.format not in FORMATS_WITH_MAIN_FRAME:
                    self._warn_once("frames", f"{file} has several frames. Only the first of each file is used.")
                ImageOps.exif_transpose(image, in_place=True)
                return self._in_8_bits(image, file).convert("RGBA")
        except UnidentifiedImageError:
            cause = "it is not an image, is damaged, or is a variant that Pillow does not decode, such as float RGB"
        except DECODER_ERRORS as error:
            cause = getattr(error, "strerror", None) or str(error)
        raise UsageError(f"cannot read {file} as an image: {cause}. Replace or remove it.")

    def _in_8_bits(self, image: Image.Image, file: Path) -> Image.Image:
        """Pillow's convert() would clip wide pixels, where they need scaling."""
        if not image.mode.startswith(("I", "F")):
            return image
        pixels = np.asarray(image)
        if image.mode == "F" and pixels.min() >= 0 and pixels.max() <= 1:
            return Image.fromarray(np.rint(pixels * 255).astype(np.uint8))
        if not (image.mode.startswith("I;16") or (image.mode == "I" and image.format in ("PNG", "PPM"))):
            kind = "float" if image.mode == "F" else "signed or 32-bit"
            raise UsageError(
                f"{file} has {kind} pixels from {pixels.min():g} to {pixels.max():g}, so the value of white is not "
                "known. Save it with 8 or 16 unsigned bits, or as floats from 0 to 1, or give the values in an .npz."
            )
        bits = (
            image.tag_v2[TiffImagePlugin.BITSPERSAMPLE][0] if isinstance(image, TiffImagePlugin.TiffImageFile) else 16
        )
        if 0 < pixels.max() < 1 << (bits - 4):
            self._warn_once(
                "dark",
                f"{file} is read as nearly black: its brightest pixel is {pixels.max()}, and white in {bits} bits is "
                f"{(1 << bits) - 1}. If the files use fewer bits than they store, scale them to the full range.",
            )
        return Image.fromarray((pixels >> (bits - 8)).astype(np.uint8))

    def _warn_once(self, kind: str, text: str) -> None:
        if kind not in self._warned:
            self._warned.add(kind)
            self._listener.warn(text)
