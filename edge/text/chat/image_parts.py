"""The images among a message's parts.

A checked message's content is a string, unless it has images. Code that works on text gets the messages
`flattened`, with one character in each image's place. That is a lone surrogate, which no checked text holds.
"""

import base64
import binascii
import re
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from edge.errors import RequestError
from edge.protocol.images import check_count, data_url, image_part
from edge.protocol.limits import MAX_IMAGE_BYTES, MAX_IMAGES

Part = dict[str, Any]

_FIRST = 0xDC00
_STAND_IN = re.compile(f"([{chr(_FIRST)}-{chr(_FIRST + MAX_IMAGES - 1)}])")
_DETAILS = ("auto", "low", "high")


class ImageFile(NamedTuple):
    data: bytes
    detailed: bool


def check_image(image: object, where: str) -> Part:
    """`image` is OpenAI's `image_url`, or one of Ollama's `images`, which is bare base64."""
    url, detail = (image.get("url"), image.get("detail")) if isinstance(image, Mapping) else (image, None)
    if not isinstance(url, str):
        raise RequestError(f"{where} must be a data URL, or an object with one as its `url`")
    if detail not in (None, *_DETAILS):
        raise RequestError(f"the detail of {where} must be one of {', '.join(_DETAILS)}")
    if not url.startswith("data:"):
        url = data_url(_decoded(url, where))
    elif ";base64," not in url[:256]:
        raise RequestError(f"{where} must be in base64, and start like data:image/jpeg;base64,")
    return image_part(url, detail)


def check_totals(messages: Sequence[Mapping[str, Any]], what: str = "the request") -> None:
    images = _images(messages)
    check_count(len(images), what)
    if sum(len(each["image_url"]["url"]) for each in images) * 3 // 4 > MAX_IMAGE_BYTES:
        raise RequestError(f"{what} has more than {MAX_IMAGE_BYTES >> 20} MiB of images")


def image_file(part: Part, what: str) -> ImageFile:
    image = part["image_url"]
    return ImageFile(_decoded(image["url"].partition(",")[2], what), image.get("detail") == "high")


def flattened(messages: Sequence[Part]) -> tuple[list[Part], list[Part]]:
    """The messages with a string as each one's content, and the image parts that were taken out."""
    stand_ins = iter(map(chr, range(_FIRST, _FIRST + MAX_IMAGES)))

    def text(content: str | list[Part]) -> str:
        if isinstance(content, str):
            return content
        return "".join(part["text"] if part["type"] == "text" else next(stand_ins) for part in content)

    return [message | {"content": text(message["content"])} for message in messages], _images(messages)


def unflattened(messages: Sequence[Part], images: Sequence[Part] | None = None) -> list[Part]:
    """Undoes `flattened`. Without `images`, each image becomes the bare part that chat templates know."""

    def part(piece: str) -> Part:
        if not _STAND_IN.match(piece):
            return {"type": "text", "text": piece}
        return images[ord(piece) - _FIRST] if images else {"type": "image"}

    def parts(text: str) -> str | list[Part]:
        pieces = _STAND_IN.split(text)
        return text if len(pieces) == 1 else [part(piece) for piece in pieces if piece]

    return [message | {"content": parts(message["content"])} for message in messages]


def _images(messages: Sequence[Mapping[str, Any]]) -> list[Part]:
    lists = (message["content"] for message in messages if not isinstance(message["content"], str))
    return [part for parts in lists for part in parts if part["type"] != "text"]


def _decoded(text: str, what: str) -> bytes:
    try:
        return base64.b64decode("".join(text.split()), validate=True)  # `base64` breaks its lines
    except (binascii.Error, ValueError):
        raise RequestError(
            f"{what} is not in base64. Edge fetches no URL and opens no path that a request names;"
            " send the image itself, as data:image/jpeg;base64,..."
        ) from None
