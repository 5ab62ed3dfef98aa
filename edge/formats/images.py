"""Reads an image file with Pillow."""

import io
import struct
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

import numpy as np
import PIL
from PIL import ExifTags, Image, UnidentifiedImageError

from edge.errors import RequestError
from edge.formats.resample import Pixels, resized
from edge.protocol.images import check_size
from edge.util.rgb import upright_rgb

DECODER = f"1 {PIL.__version__}"  # changes whenever a file might give other pixels
_FORMATS = ("JPEG", "PNG", "WEBP", "GIF")
_SIDEWAYS = (5, 6, 7, 8)  # the EXIF orientations that swap width and height


def upright_size(data: bytes, what: str) -> tuple[int, int]:
    """The width and height, once it is turned. `what` names the image in errors."""
    with _opened(data, what) as image:
        return (image.height, image.width) if _is_sideways(image) else image.size


def decode(data: bytes, what: str, sizes: Sequence[tuple[int, int]], filter: str) -> list[Pixels]:
    """The upright image at each width and height.

    A much larger one is first shrunk by a whole factor to no less than twice the size, which is far quicker.
    """
    least = [2 * max(lengths) for lengths in zip(*sizes, strict=True)]
    with _opened(data, what) as file:
        file.draft(None, (least[1], least[0]) if _is_sideways(file) else (least[0], least[1]))
        image = upright_rgb(file)
    image = image.reduce((max(1, image.width // least[0]), max(1, image.height // least[1])))
    return [resized(np.asarray(image), *size, filter) for size in sizes]


def _is_sideways(image: Image.Image) -> bool:
    return image.getexif().get(ExifTags.Base.Orientation) in _SIDEWAYS


@contextmanager
def _opened(data: bytes, what: str) -> Iterator[Image.Image]:
    try:
        with Image.open(io.BytesIO(data), formats=_FORMATS) as image:
            check_size(image.size, what)
            if getattr(image, "is_animated", False) and image.format != "MPO":  # a JPEG with a preview
                raise RequestError(f"{what} is an animation; send one of its frames")
            yield image
    except UnidentifiedImageError:
        raise RequestError(
            f"{what} is not a JPEG, PNG, WebP or GIF file, or its header is damaged;"
            f" it starts with {data[:12]!r}"
        ) from None
    except Image.DecompressionBombError as error:
        raise RequestError(f"{what} has too many pixels: {error}") from None
    except (OSError, SyntaxError, ValueError, EOFError, struct.error) as error:
        raise RequestError(f"{what} is cut off or damaged: {error}") from None
