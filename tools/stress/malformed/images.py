"""Valid image files, and ways to damage them. Some stay readable, and those must be answered."""

import struct
from functools import cache
from random import Random

from PIL import Image

from tools.fixtures.pictures import colour_variants, disc, grey_variants, png_chunk, saved

_WORDS = (0, 1, 255, 256, 8192, 0x7FFF, 0xFFFF, 2**31 - 1, 2**31, 2**32 - 1)
_PNG_CHUNKS = b"IHDR PLTE IDAT tRNS iCCP eXIf acTL fcTL fdAT zTXt iTXt gAMA pHYs IEND".split()


@cache
def valid_images() -> list[bytes]:
    image, exif = disc("red", (40, 24)), Image.Exif()
    exif.update({0x0112: 8, 0x010F: "maker", 0x011A: 72.0})
    exif.get_ifd(0x8769)[0x9003] = "2026:01:02 03:04:05"
    return [
        *(saved(image, format, exif=exif) for format in ("PNG", "JPEG", "WEBP")),
        saved(image, "WEBP", lossless=True),
        saved(image, "GIF", transparency=0),
        saved(image, "MPO", save_all=True, append_images=[image]),
        *(colour_variants(image) | grey_variants(image)).values(),
    ]


@cache
def _odd_images() -> list[bytes]:
    """Well formed, but animated, in another format, very narrow, or far larger than their files."""
    frames = [disc(colour, (16, 16)) for colour in ("red", "blue")]
    return [
        *(saved(frames[0], each, save_all=True, append_images=frames[1:]) for each in ("GIF", "PNG", "WEBP")),
        *(saved(frames[0], format) for format in ("BMP", "TIFF")),
        *(saved(Image.new("1", size)) for size in ((1, 1), (1, 60_000), (60_000, 1), (8193, 8192))),
        b"<svg xmlns='http://www.w3.org/2000/svg'/>",
    ]


def damaged_image(random: Random) -> bytes:
    if random.random() < 0.1:
        return random.choice(_odd_images())
    data = random.choice(valid_images())
    if data.startswith(b"\x89PNG") and random.random() < 0.7:
        return _damaged_chunk(random, data)
    for _ in range(random.choice((1, 1, 2, 5))):
        data = _damaged(random, data)
    return data


def _damaged(random: Random, data: bytes) -> bytes:
    """Most often near the start, where the headers are."""
    at = random.randrange(min(len(data), random.choice((32, 200, len(data)))) or 1)
    word = struct.pack(random.choice(("<I", ">I")), random.choice(_WORDS))
    new = random.choice((word, word[:2], random.randbytes(1), random.randbytes(1), random.randbytes(16)))
    overwritten = data[:at] + new + data[at + len(new) :]
    return random.choice([data[:at], data[:at] + new + data[at:], *[overwritten] * 4])


def _damaged_chunk(random: Random, png: bytes) -> bytes:
    """With checksums that fit, or the decoder would read no further."""
    chunks, at = [], 8
    while at < len(png):
        chunks.append((png[at + 4 : at + 8], png[at + 8 :][: int.from_bytes(png[at : at + 4])]))
        at += 12 + len(chunks[-1][1])
    kind, body = chunks[index := random.randrange(len(chunks))]
    added = (random.choice(_PNG_CHUNKS), random.choice((body, random.randbytes(random.randrange(30)))))
    chunks[index : index + 1] = random.choice(
        [[], [(kind, body), added], *[[(kind, _damaged(random, body))]] * 2]
    )
    return png[:8] + b"".join(png_chunk(*each) for each in chunks)
