"""Puts a Python caller's images into messages as data URLs, which is the only form that goes any further.

Only `Model`'s and `Client`'s own methods call `inlined`. So no request to a daemon can make it open a file.
"""

import base64
import io
import math
import os
from collections.abc import Mapping, Sequence
from typing import Any

from edge.errors import RequestError
from edge.protocol.limits import MAX_IMAGE_BYTES, MAX_IMAGES, MAX_PIXELS

_SIGNATURES = {b"\xff\xd8\xff": "jpeg", b"\x89PNG": "png", b"GIF8": "gif", b"RIFF": "webp"}
_SENT_PIXELS = 1 << 23  # of a Pillow image: more than any tower takes, and its PNG is within MAX_IMAGE_BYTES


def is_image(data: bytes) -> bool:
    """Text may start like a GIF or a WebP file, but it has no zero byte."""
    return data.startswith(tuple(_SIGNATURES)) and (not data[:4].isascii() or b"\0" in data[:64])


def data_url(data: bytes) -> str:
    kind = next((kind for start, kind in _SIGNATURES.items() if data.startswith(start)), "unknown")
    return f"data:image/{kind};base64,{base64.b64encode(data).decode()}"


def image_part(url: str, detail: str | None = None) -> dict[str, Any]:
    """A part of a message, in OpenAI's form."""
    return {"type": "image_url", "image_url": {"url": url} | ({"detail": detail} if detail else {})}


def check_size(size: tuple[int, int], what: str) -> None:
    if not 0 < size[0] * size[1] <= MAX_PIXELS:
        raise RequestError(f"{what} has {size[0]} x {size[1]} pixels; an image may have 1 to {MAX_PIXELS:,}")


def check_count(count: int, what: str) -> None:
    if count > MAX_IMAGES:
        raise RequestError(f"{what} has {count} images; the most is {MAX_IMAGES}")


def inlined(prompt: Any) -> Any:
    """With a data URL for each path, bytes or Pillow image in a message's `images` or a part's `image`."""
    if not isinstance(prompt, list | tuple) or not any(isinstance(each, Mapping) for each in prompt[:1]):
        return prompt
    check_count(sum(_count(each) for each in prompt if isinstance(each, Mapping)), "the request")
    return [_message(message, f"messages[{index}]") for index, message in enumerate(prompt)]


def url_of(image: object, what: str) -> str:
    if isinstance(image, str) and image.startswith(("data:", "http://", "https://")):
        return image  # a web address is refused with the other checks
    if isinstance(image, str | os.PathLike):
        return data_url(_read(image, what))
    if isinstance(image, bytes | bytearray | memoryview):
        return data_url(bytes(image))

    from PIL import Image  # slow to import

    from edge.util.rgb import DAMAGE, upright_rgb

    if not isinstance(image, Image.Image):
        raise RequestError(f"{what} must be a path, bytes or a Pillow image, not {type(image).__name__}")
    check_size(image.size, what)
    if image.mode in ("I", "F"):
        raise RequestError(f"{what} has the mode {image.mode}, in which white has no fixed value; convert it")
    factor = math.ceil(math.sqrt(image.width * image.height / _SENT_PIXELS))
    try:
        upright_rgb(image, (factor, factor)).save(file := io.BytesIO(), "PNG", compress_level=1)
    except DAMAGE as error:
        raise RequestError(f"{what} can't be read: {error}") from None
    return data_url(file.getvalue())


def _count(message: Mapping[str, Any]) -> int:
    """Its images, so that too many are refused before any is read."""

    def listed(key: str) -> Sequence[Any]:
        return message[key] if isinstance(message.get(key), list | tuple) else ()

    kinds = [part.get("type") for part in listed("content") if isinstance(part, Mapping)]
    return len(listed("images")) + kinds.count("image") + kinds.count("image_url")


def _message(message: Any, where: str) -> Any:
    if not isinstance(message, Mapping):
        return message
    changed = dict(message)
    if (images := message.get("images")) is not None:
        if not isinstance(images, list | tuple):
            raise RequestError(f"{where}.images must be a list, not {type(images).__name__}")
        changed["images"] = [url_of(each, f"{where}.images[{at}]") for at, each in enumerate(images)]
    if isinstance(parts := message.get("content"), list | tuple):
        changed["content"] = [
            image_part(url_of(part.get("image"), f"{where}.content[{at}].image"), part.get("detail"))
            if isinstance(part, Mapping) and part.get("type") == "image"
            else part
            for at, part in enumerate(parts)
        ]
    return changed


def _read(path: str | os.PathLike[str], what: str) -> bytes:
    try:
        with open(os.path.expanduser(path), "rb") as file:
            return file.read(MAX_IMAGE_BYTES + 1)  # enough to be refused
    except (OSError, ValueError) as error:
        cause = getattr(error, "strerror", error)
        raise RequestError(f"{what}: can't read the image {os.fspath(path)[:200]!r}: {cause}") from None
