"""Image files as cameras and editors save them, and the resizing."""

import hashlib
import io
import struct
import subprocess
import sys
from random import Random

import numpy as np
import pytest
from PIL import Image

from edge import RequestError
from edge.formats.images import decode, decoding_memory, upright_size
from edge.formats.resample import resized
from edge.protocol.images import url_of
from tools.fixtures.pictures import (
    colour_variants,
    disc,
    grey_variants,
    noise,
    on_nothing,
    png,
    png_chunk,
    saved,
)
from tools.stress.malformed.images import damaged_image

FILTERS = {"bicubic": Image.Resampling.BICUBIC, "lanczos": Image.Resampling.LANCZOS}
CLEAN = disc("red")
CLEAN.paste("blue", (0, 0, 60, 40))  # so that a turn or a mirror shows


def pixels(data):
    return decode(data, "the image", [(64, 48)], "bicubic")[0].astype(int)


def turned(method, orientation, format="JPEG"):
    exif = Image.Exif()
    exif[0x0112] = orientation
    return saved(CLEAN.transpose(method), format, exif=exif)


def with_text_for_a_resolution(format):
    """Pillow reads such EXIF data, but can't write it back."""
    entries = struct.pack(">HHIH2x", 0x0112, 3, 1, 6) + struct.pack(">HHI4s", 0x011A, 2, 3, b"72")
    return saved(SIDEWAYS, format, exif=b"Exif\0\0MM\0*\0\0\0\x08\0\x02" + entries + bytes(4))


def with_exif_after_the_pixels():
    exif = Image.open(io.BytesIO(turned(T.ROTATE_90, 6))).info["exif"].removeprefix(b"Exif\0\0")
    return png(SIDEWAYS.size, 8, 2, [row.tobytes() for row in np.asarray(SIDEWAYS)], eXIf=exif)


T = Image.Transpose
SIDEWAYS = CLEAN.transpose(T.ROTATE_90)
VARIANTS = colour_variants(CLEAN) | {
    "palette with transparency": saved(on_nothing(CLEAN).quantize(8)),
    "upside down": turned(T.ROTATE_180, 3),
    "mirrored": turned(T.FLIP_LEFT_RIGHT, 2),
    "transposed": turned(T.TRANSPOSE, 5),
    "flipped": turned(T.FLIP_TOP_BOTTOM, 4),
    "transverse": turned(T.TRANSVERSE, 7),
    "orientation 0": saved(
        CLEAN, "JPEG", exif=struct.pack(">6s4sIHHHI8x", b"Exif", b"MM\0*", 8, 1, 0x0112, 3, 1)
    ),
    "a mistyped EXIF field": with_text_for_a_resolution("JPEG"),
    "unreadable EXIF data": saved(CLEAN, "PNG", exif=b"Exif\0\0garbage!"),
    "EXIF data after the pixels": with_exif_after_the_pixels(),
    "a rotated PNG": turned(T.ROTATE_270, 8, "PNG"),
    "WebP": saved(CLEAN, "WEBP"),
    "GIF": saved(CLEAN, "GIF"),
    "with a preview": saved(CLEAN, "MPO", save_all=True, append_images=[CLEAN.resize((32, 24))]),
}


@pytest.mark.parametrize("name", VARIANTS)
def test_a_variant_gives_the_clean_pictures_pixels(name):
    assert upright_size(VARIANTS[name], "it") == CLEAN.size
    assert np.abs(pixels(VARIANTS[name]) - pixels(saved(CLEAN))).mean() < 2


@pytest.mark.parametrize("name", grey_variants(CLEAN))
def test_grey_gives_the_same_levels_in_each_colour(name):
    expected = pixels(saved(CLEAN.convert("L").convert("RGB")))
    assert np.abs(pixels(grey_variants(CLEAN)[name]) - expected).mean() < 1


@pytest.mark.parametrize(
    ("bits", "colour_type", "row", "transparent", "opaque"),
    [
        (2, 0, "60", "0001", [170] * 3),
        (4, 0, "52", "0005", [34] * 3),
        (8, 0, "0520", "0005", [32] * 3),
        (16, 0, "03e8 e8e8", "03e8", [232] * 3),
        (16, 2, "03e807d00bb8 e8e8d0d0b8b8", "03e807d00bb8", [232, 208, 184]),
    ],
)
def test_a_pngs_transparent_colour_becomes_white(bits, colour_type, row, transparent, opaque):
    file = png((2, 1), bits, colour_type, [bytes.fromhex(row)], tRNS=bytes.fromhex(transparent))
    assert decode(file, "it", [(2, 1)], "bicubic")[0].tolist() == [[[255] * 3, opaque]]


@pytest.mark.parametrize("size", [(1, 1), (1, 60_000), (60_000, 1), (2500, 1100)])
def test_any_shape_keeps_its_colour(size):
    assert (pixels(saved(Image.new("RGB", size, (9, 99, 199)))) == (9, 99, 199)).all()


def test_a_pngs_size_comes_from_its_header_alone():
    assert upright_size(png((8000, 8000), 8, 6, []), "it") == (8000, 8000)


PEAK = """
import re, sys
from edge.formats.images import decode
def peak():
    return int(re.search(r"VmHWM:\\s*(\\d+)", open("/proc/self/status").read())[1]) << 10
data, before = sys.stdin.buffer.read(), peak()
decode(data, "it", [(64, 48)], "bicubic")
print(peak() - before)
"""


@pytest.mark.parametrize(
    ("mode", "format", "options"),
    [
        ("RGBA", "PNG", {"compress_level": 1}),
        ("RGB", "JPEG", {"progressive": True, "subsampling": 0}),
        ("RGB", "WEBP", {"method": 0}),
    ],
)
def test_decoding_keeps_within_the_memory_that_it_asks_for(mode, format, options):
    file = saved(Image.new(mode, (3000, 3000), "red"), format, **options)
    taken = int(subprocess.check_output([sys.executable, "-c", PEAK], input=file))
    assert taken < decoding_memory(file, "it", [(64, 48)]) + (32 << 20)  # for codecs, and pieces under way


@pytest.mark.parametrize("filter", FILTERS)
@pytest.mark.parametrize("size", [(1, 1), (40, 97), (131, 30), (300, 200), (131, 77)])
def test_resizing_is_within_a_level_of_pillows(filter, size):
    image = noise(131, 77)
    error = resized(np.asarray(image), *size, filter).astype(int) - image.resize(size, FILTERS[filter])
    assert np.abs(error).max() <= 1 and np.count_nonzero(error) <= error.size / 1000


def test_resizing_gives_pinned_pixels():
    digest = hashlib.sha256()
    for filter in FILTERS:
        for each in decode(saved(noise(701, 433)), "it", [(96, 64), (50, 170)], filter):
            digest.update(each.tobytes())
    assert digest.hexdigest()[:16] == "075a2e512e68ff00"


def huge_header():
    data = bytearray(saved(noise(8, 8), "JPEG"))
    at = data.index(b"\xff\xc0") + 5
    data[at : at + 4] = struct.pack(">HH", 8200, 8300)
    return bytes(data)


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (b"", "is not a JPEG, PNG, WebP or GIF"),
        (b"<html>401 Unauthorized", "it starts with b'<html>401 Un'"),
        (saved(CLEAN, "TIFF"), "is not a JPEG"),
        (saved(noise(200, 200), "JPEG")[:9000], "is cut off or damaged"),
        (saved(noise(200, 200))[:9000], "is cut off or damaged"),
        (huge_header(), "has 8300 x 8200 pixels"),
        (png((60_000, 60_000), 8, 2, []), "too many pixels; an image may have 1 to 67,108,864"),
        (saved(CLEAN, "GIF", save_all=True, append_images=[disc("blue")]), "is an animation"),
    ],
    ids=lambda each: each if isinstance(each, str) else "",
)
def test_a_bad_file_is_refused_by_name(data, message):
    with pytest.raises(RequestError, match=f"^the image .*{message}"):
        pixels(data)


@pytest.mark.parametrize("chunk", [(b"iCCP", b"name\0"), (b"gAMA", b"\0"), (b"fdAT", bytes(8))])
def test_a_damaged_chunk_after_the_pixels(chunk):
    whole = saved(CLEAN)
    data = whole[:-12] + png_chunk(*chunk) + whole[-12:]
    with pytest.raises(RequestError, match="is cut off or damaged"):
        pixels(data)
    with pytest.raises(RequestError, match="can't be read"):
        url_of(Image.open(io.BytesIO(data)), "the image")


@pytest.mark.filterwarnings("ignore")
def test_seeded_damage_to_files_of_every_kind():
    refused = 0
    for seed in range(400):
        try:
            assert decode(damaged_image(Random(seed)), "the image", [(8, 8)], "bicubic")[0].shape == (8, 8, 3)
        except RequestError:
            refused += 1
    assert 100 < refused < 350
