"""Reads an image file with Pillow."""

import io
import struct
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

import numpy as np
import PIL
from PIL import Image, UnidentifiedImageError

from edge.errors import RequestError
from edge.formats.resample import Pixels, resized
from edge.protocol.images import check_size
from edge.protocol.limits import MAX_PIXELS
from edge.util.rgb import DAMAGE, turned_size, upright_rgb

DECODER = f"1 {PIL.__version__}"  # changes whenever a file might give other pixels
_FORMATS = ("JPEG", "PNG", "WEBP", "GIF")
_PIXEL_BYTES = {"1": 1, "L": 1, "P": 1, "I;16": 2}  # by Pillow's mode; the others take 4

Size = tuple[int, int]  # width and height


def upright_size(data: bytes, what: str) -> Size:
    """From the header, once it is turned. `what` names the image in errors."""
    with _opened(data, what) as image:
        return turned_size(image.size, image)


def decoding_memory(data: bytes, what: str, sizes: Sequence[Size]) -> int:
    """About the most bytes that `decode` holds at once, from the header."""
    with _opened(data, what) as image:
        held = 0  # by the decoder, for each pixel at the full size
        if image.format == "WEBP":  # two canvases, and a copy of one
            held = 12
        elif image.info.get("progressive"):  # a JPEG's coefficients
            held = 2 * len(image.getbands())
        held *= image.width * image.height
        _plan_shrinking(image, sizes)
        return held + _PIXEL_BYTES.get(image.mode, 4) * image.width * image.height


def decode(data: bytes, what: str, sizes: Sequence[Size], filter: str) -> list[Pixels]:
    """The upright image at each size."""
    with _opened(data, what) as image:
        pixels = np.asarray(upright_rgb(image, _plan_shrinking(image, sizes)))
    return [resized(pixels, *size, filter) for size in sizes]


def _plan_shrinking(image: Image.Image, sizes: Sequence[Size]) -> tuple[int, int]:
    """A large image is first shrunk by whole factors to no less than twice the size, which is far quicker.

    This tells a JPEG's decoder to do its part of that, and returns the factors that are left.
    """
    widths, heights = zip(*sizes, strict=True)
    least = turned_size((2 * max(widths), 2 * max(heights)), image)
    image.draft(None, least)
    return max(1, image.width // least[0]), max(1, image.height // least[1])


def _complete_png_info(image: Image.Image, data: bytes) -> None:
    """Mends what Pillow gets wrong, or finds only by decoding the pixels."""
    at, exif = 8, None
    while at + 8 <= len(data) and exif is None:  # EXIF data may come after the pixels
        length, kind = struct.unpack_from(">I4s", data, at)
        exif = data[at + 8 : at + 8 + length] if kind == b"eXIf" else None
        at += length + 12
    image.info.setdefault("exif", exif)

    # Pillow brings the pixels to 8 bits, but not the colour that stands for transparent.
    if (colour := image.info.get("transparency")) is not None:
        bits = data[24]
        if image.mode == "RGB" and bits == 16:
            image.info["transparency"] = tuple(level >> 8 for level in colour)
        elif image.mode == "L":
            image.info["transparency"] = colour % 2**bits * 255 // (2**bits - 1)


@contextmanager
def _opened(data: bytes, what: str) -> Iterator[Image.Image]:
    try:
        with Image.open(io.BytesIO(data), formats=_FORMATS) as image:
            check_size(image.size, what)
            if getattr(image, "is_animated", False) and image.format != "MPO":  # a JPEG with a preview
                raise RequestError(f"{what} is an animation; send one of its frames")
            if image.format == "PNG":
                _complete_png_info(image, data)
            yield image
    except UnidentifiedImageError:
        raise RequestError(
            f"{what} is not a JPEG, PNG, WebP or GIF file, or its header is damaged;"
            f" it starts with {data[:12]!r}"
        ) from None
    except Image.DecompressionBombError:  # Pillow's own limit, which is higher
        raise RequestError(f"{what} has too many pixels; an image may have 1 to {MAX_PIXELS:,}") from None
    except DAMAGE as error:
        raise RequestError(f"{what} is cut off or damaged: {error}") from None
