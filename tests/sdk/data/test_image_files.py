"""One picture in each format and depth gives the same pixels, or a message that names the cause."""

import contextlib
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from armplan import UsageError
from armplan.data.image_files import READABLE_SUFFIXES, ImageReader
from armplan.data.inputs import fit_inputs
from armplan.data.samples import open_samples
from armplan.listener import SILENT
from armplan_compiler.ir.signature import Tensor

pytestmark = pytest.mark.filterwarnings("error::UserWarning")

COLOUR = np.random.default_rng(0).integers(0, 256, (6, 8, 3), np.uint8)
GREY = COLOUR[..., 0]
INPUT = Tensor("image", (1, *COLOUR.shape), COLOUR.dtype)


def read(name):
    return np.asarray(ImageReader(SILENT).read(Path(name)))[..., :3]


@pytest.mark.parametrize(
    "suffix", ["png", "tif", "TIFF", "gif", "ppm", "pnm", "bmp", "dib", "tga", "pcx", "sgi", "jp2", "j2k", "dds"]
)
def test_lossless_formats_as_data_and_as_calibration(suffix):
    Path("folder").mkdir()
    Image.fromarray(COLOUR).save(file := Path(f"folder/picture.{suffix}"))
    np.testing.assert_array_equal(fit_inputs(file, [INPUT], SILENT)["image"][0], COLOUR)
    for source in file, "folder":
        (sample,) = open_samples(source, [INPUT], None, SILENT).read([0])
        np.testing.assert_array_equal(sample["image"][0], COLOUR)


def test_pillow_knows_every_readable_suffix():
    assert set(READABLE_SUFFIXES) - set(Image.registered_extensions()) <= {".avif", ".pfm"}  # These are recent.


@pytest.mark.parametrize(
    ("name", "pixels"),
    [
        ("8.pgm", GREY),
        *((f"16.{suffix}", GREY * np.uint16(257)) for suffix in ("png", "tif", "pgm", "jp2")),
        ("big-endian.tif", (GREY * np.uint16(257)).astype(">u2")),
        *((f"float.{suffix}", GREY / np.float32(255)) for suffix in ("tif", "pfm")),
    ],
)
def test_wide_pixels_are_scaled(name, pixels):
    Image.fromarray(pixels).save(name)
    np.testing.assert_array_equal(read(name), np.dstack([GREY] * 3))


def test_a_pgm_is_scaled_by_its_own_maximum():
    Path("10.pgm").write_bytes(b"P5 3 1 1023\n" + np.array([0, 512, 1023], ">u2").tobytes())
    assert read("10.pgm")[0, :, 0].tolist() == [0, 128, 255]


@pytest.mark.parametrize("mode", ["P", "CMYK", "RGBA"])
def test_colour_modes(mode):
    image = Image.fromarray(COLOUR)
    (image.quantize() if mode == "P" else image.convert(mode)).save("picture.tif")
    np.testing.assert_array_equal(read("picture.tif"), COLOUR)


@pytest.mark.parametrize("compression", ["raw", "tiff_lzw"])
def test_a_tiff_is_rotated_once(compression):
    Image.fromarray(COLOUR).save("picture.tif", tiffinfo={0x0112: 6}, compression=compression)
    np.testing.assert_array_equal(read("picture.tif"), np.rot90(COLOUR, -1))


@pytest.mark.parametrize("suffix", ["gif", "tif", "png"])
def test_the_first_of_several_frames_is_used_with_one_warning(suffix):
    file, reader = Path(f"frames.{suffix}"), ImageReader(SILENT)
    Image.fromarray(COLOUR).save(file, save_all=True, append_images=[Image.fromarray(255 - COLOUR)])
    with pytest.warns(UserWarning, match="several frames"):
        reader.read(file)
    np.testing.assert_array_equal(np.asarray(reader.read(file))[..., :3], COLOUR)


def test_a_cameras_preview_is_not_a_frame():
    Image.new("RGB", (8, 8), "white").save("a.jpg", "MPO", save_all=True, append_images=[Image.new("RGB", (8, 8))])
    assert read("a.jpg").min() == 255


def test_few_bits_in_a_wide_file_get_a_warning():
    Image.fromarray(GREY * np.uint16(16)).save("12.png")
    with pytest.warns(UserWarning, match="nearly black"):
        read("12.png")


@pytest.mark.parametrize(
    ("pixels", "message"),
    [
        (np.array([[0, 255]], "f"), "float pixels from 0 to 255"),
        (np.array([[-1, 1]], "f"), "float pixels from -1 to 1"),
        (np.array([[0, np.nan]], "f"), "float pixels from nan"),
        (np.array([[3, 70000]], np.int32), "32-bit pixels from 3 to 70000"),
    ],
)
def test_pixels_of_no_known_range_are_refused(pixels, message):
    Image.fromarray(pixels).save("picture.tif")
    with pytest.raises(UsageError, match=message):
        read("picture.tif")


def test_other_formats_are_named():
    Path("folder").mkdir()
    Path("folder/photo.HEIC").write_bytes(b"\0\0\0\x18ftypheic")
    for source in "folder", "folder/photo.HEIC":
        with pytest.raises(UsageError, match=r"does not read \.heic images"):
            list(open_samples(source, [INPUT], None, SILENT).read([0]))
    with pytest.raises(UsageError, match=r"does not read \.heic images"):
        fit_inputs("folder/photo.HEIC", [INPUT], SILENT)
    Image.fromarray(COLOUR).save("folder/photo.png")
    with pytest.warns(UserWarning, match=r"skipped 1 of the images, such as folder/photo\.HEIC"):
        assert len(open_samples("folder", [INPUT], None, SILENT)) == 1


@pytest.mark.parametrize("suffix", ["tif", "gif", "ppm", "tga", "pcx", "sgi", "jp2", "dds", "qoi", "avif", "webp"])
def test_a_file_that_is_cut_short_is_refused_or_read_whole(suffix, recwarn):
    """`recwarn` takes Pillow's own warnings."""
    file = Path(f"picture.{suffix}")
    if Image.registered_extensions().get(file.suffix) not in Image.SAVE:
        pytest.skip(f"needs a Pillow that writes {suffix}")
    Image.fromarray(COLOUR).save(file)
    data, whole = file.read_bytes(), read(file)
    for size in range(0, len(data), 5):
        file.write_bytes(data[:size])
        with contextlib.suppress(UsageError):
            np.testing.assert_array_equal(read(file), whole)
