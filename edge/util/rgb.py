"""Brings a Pillow image into the form in which a person sees it."""

import struct
from itertools import product

from PIL import ExifTags, Image

# What Pillow's parsers raise on a damaged file. It turns some into an OSError, but only in a file's header.
DAMAGE = (OSError, SyntaxError, ValueError, EOFError, LookupError, TypeError, ArithmeticError, struct.error)

_T = Image.Transpose
_TURNS = {  # by EXIF orientation
    2: _T.FLIP_LEFT_RIGHT,
    3: _T.ROTATE_180,
    4: _T.FLIP_TOP_BOTTOM,
    5: _T.TRANSPOSE,
    6: _T.ROTATE_270,
    7: _T.TRANSVERSE,
    8: _T.ROTATE_90,
}
_PIECE = 1024  # pixels along each side of the part that is converted at a time


def turned_size(size: tuple[int, int], image: Image.Image) -> tuple[int, int]:
    """`size`, with its width and height swapped if the image is stored sideways."""
    return (size[1], size[0]) if _orientation(image) >= 5 else size


def upright_rgb(image: Image.Image, factors: tuple[int, int]) -> Image.Image:
    """Turned as its EXIF data says, with eight bits for each colour, and white behind what is transparent.

    Its width and height, as they are stored, are divided by `factors`. It is converted piece by piece, since
    each step would otherwise hold a copy of a large image.
    """
    image.load()  # first, or the search for a PNG's EXIF data would meet its damage, and pass over it
    turn, (across, down) = _TURNS.get(_orientation(image)), factors
    result = Image.new("RGB", (-(-image.width // across), -(-image.height // down)))
    width, height = (_PIECE + -_PIECE % factor for factor in factors)
    for top, left in product(range(0, image.height, height), range(0, image.width, width)):
        piece = image.crop((left, top, min(left + width, image.width), min(top + height, image.height)))
        result.paste(_rgb(piece).reduce(factors), (left // across, top // down))
    return result if turn is None else result.transpose(turn)


def _orientation(image: Image.Image) -> int:
    """Viewers show an image whose EXIF data is unreadable as it is stored."""
    try:
        orientation = image.getexif().get(ExifTags.Base.Orientation, 1)
    except DAMAGE:
        return 1
    return int(orientation) if orientation in _TURNS else 1


def _rgb(image: Image.Image) -> Image.Image:
    if image.mode.startswith("I;16"):  # 16-bit grey, which `convert` would clip and not scale
        image = image.convert("I").point(lambda level: level / 257 + 0.5).convert("L")
        if "transparency" in image.info:
            image.info["transparency"] = round(image.info["transparency"] / 257)
    if image.has_transparency_data:
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
    return image.convert("RGB")
