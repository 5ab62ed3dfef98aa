"""Makes room in a prompt for its images, and remembers the latest ones so that they are encoded once."""

import hashlib
import threading
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from edge.engines.native import NativeEngine
from edge.engines.tower import Tower
from edge.errors import ContextError, ModelError, RequestError
from edge.formats import images
from edge.generation.prompt_images import PromptImages, Tile, TileRows
from edge.models.vision.patches import Layout
from edge.text.chat.image_parts import ImageFile, image_file
from edge.text.chat.prompt import Encoded
from edge.text.tokenizers.tokenizer import Tokenizer

REMEMBERED_BYTES = 16 << 20  # of the latest images' vectors, or of their pixels until they are encoded


@dataclass
class _Image:
    name: str  # for errors
    file: ImageFile
    digest: bytes  # of all that its vectors depend on
    layout: Layout
    start: int  # its tokens' place in the prompt, with those that frame it
    end: int
    tile_starts: list[int]


class _Decoded(NamedTuple):
    layout: Layout
    tiles: list[Tile]

    @property
    def size(self) -> int:
        return sum(tile.data.nbytes for tile in self.tiles)


class Vision:
    """Any thread may call it."""

    def __init__(self, tower: Tower, engine: NativeEngine, tokenizer: Tokenizer, remembers: bool) -> None:
        self.tower, self._engine, self._tokenizer = tower, engine, tokenizer
        self.spare_memory: int | None = None  # bytes that the tower may take, if there is a limit
        self._budget = REMEMBERED_BYTES * remembers
        self._remembered: dict[bytes, _Decoded] = {}  # by digest, the least recently used first
        self._lock = threading.Lock()
        placeholder = tokenizer.encode(tower.family.PLACEHOLDER, special=True)
        name, width = engine.packed.name, engine.graph.ops[0].width
        if len(placeholder) != 1:
            raise ModelError(f"{name} has no token {tower.family.PLACEHOLDER} for its tower's images")
        if tower.width != width:
            raise ModelError(f"the tower makes vectors of {tower.width} values, but {name} takes {width}")
        self._placeholder = placeholder[0]

    @property
    def usual_memory(self) -> int:
        """The bytes that it takes once it has seen a camera's frame, without more detail."""
        return self.tower.memory(self.tower.layout(1920, 1080, False).views[0]) + self._budget

    def expanded(self, encoded: Encoded, context: int) -> Encoded:
        """With as many tokens for each image as it takes."""
        return encoded._replace(tokens=self._placed(encoded, context)[0])

    def prepared(self, encoded: Encoded, context: int) -> tuple[Encoded, PromptImages]:
        """As `expanded`, and the images are decoded too."""
        tokens, placed = self._placed(encoded, context)
        keys, rows = np.array(tokens, np.int32), list[TileRows]()
        for image in placed:
            rows += map(TileRows, image.tile_starts, self._tiles(image))
            # A key has only 31 bits of the hash. So the token before the image has one too, and two images
            # must agree in 62 bits before a position of one is taken for the other's.
            own = keys[max(image.start - 1, 0) : image.end]
            hashed = hashlib.shake_128(image.digest + own[:1].tobytes()).digest(own.nbytes)
            own[:] = np.frombuffer(hashed, "<i4") | np.int32(-(2**31))
        config: dict[str, Any] = self._engine.packed.config
        return encoded._replace(tokens=tokens), PromptImages(
            rows,
            keys,
            [image.end for image in placed],
            self.tower.encode,
            bidirectional=config.get("bidirectional_images", False),
            on_grid="rope_axes" in config,
        )

    def _placed(self, encoded: Encoded, context: int) -> tuple[list[int], list[_Image]]:
        if (count := encoded.tokens.count(self._placeholder)) != len(encoded.images):
            raise RequestError(
                f"the model's chat template made {count} places for {len(encoded.images)} images"
            )
        row_token = getattr(self.tower.family, "ROW_TOKEN", self._placeholder)
        tokens, placed = list[int](), list[_Image]()
        for token in encoded.tokens:
            if token != self._placeholder:
                tokens.append(token)
                continue
            name = f"image {len(placed) + 1}" if count > 1 else "the image"
            file = image_file(encoded.images[len(placed)], name)
            facts = f"{self.tower.fingerprint} {images.DECODER} {file.detailed} ".encode()
            digest = hashlib.sha256(facts + file.data).digest()
            if known := self._remembered.get(digest):
                layout = known.layout
            else:
                layout = self.tower.layout(*images.upright_size(file.data, name), file.detailed)
            grids = [self.tower.grid(view) for view in layout.views for _ in range(view.across * view.down)]
            start, tile_starts = len(tokens), []
            for text, (down, across) in zip(layout.text, grids, strict=False):
                tokens += self._tokenizer.encode(text, special=True)
                tile_starts.append(len(tokens))
                tokens += [row_token] * (down * across)
            tokens += self._tokenizer.encode(layout.text[-1], special=True)
            placed.append(_Image(name, file, digest, layout, start, len(tokens), tile_starts))
        if len(tokens) > context:
            taken = sum(each.end - each.start for each in placed)
            raise ContextError(
                f"the prompt has {len(tokens)} tokens, {taken} of them for images,"
                f" but the context holds {context} tokens"
            )
        return tokens, placed

    def _tiles(self, image: _Image) -> list[Tile]:
        known = self._remembered.get(image.digest) or _Decoded(image.layout, self._decoded(image))
        with self._lock:
            self._remembered.pop(image.digest, None)
            self._remembered[image.digest] = known
            while sum(each.size for each in self._remembered.values()) > self._budget:
                del self._remembered[next(iter(self._remembered))]
        return known.tiles

    def _decoded(self, image: _Image) -> list[Tile]:
        views = image.layout.views
        sizes = [(view.tile_width * view.across, view.tile_height * view.down) for view in views]
        need = self.tower.memory(views[0]) + images.decoding_memory(image.file.data, image.name, sizes)
        if self.spare_memory is not None and need > self.spare_memory:
            raise RequestError(
                f"{image.name} needs {need >> 20} MiB of memory, but the model leaves"
                f" {self.spare_memory >> 20}; use a smaller image, less detail or a smaller context"
            )
        decoded = images.decode(image.file.data, image.name, sizes, self.tower.family.FILTER)
        return [
            Tile(*self.tower.grid(view), np.ascontiguousarray(tile))
            for view, pixels in zip(views, decoded, strict=True)
            for strip in np.vsplit(pixels, view.down)
            for tile in np.hsplit(strip, view.across)
        ]
