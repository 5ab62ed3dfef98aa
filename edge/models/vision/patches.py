"""How a tower's input is laid out: the tiles that an image is cut into, and their patches."""

import math
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float32]

ROW, COLUMN = 1, 2  # axes of a rope; the first is time


class View(NamedTuple):
    """The whole image, resized to a grid of tiles. The tower encodes each tile alone."""

    tile_width: int  # pixels
    tile_height: int
    across: int = 1
    down: int = 1


class Layout(NamedTuple):
    views: list[View]
    text: list[str]  # what the prompt has before each tile's tokens, and after the last tile's


def fitted(width: int, height: int, unit: int, tokens: int) -> View:
    """The largest tile of about the image's shape that has at most `tokens` squares of `unit` pixels."""
    across, down = (math.isqrt(tokens * a // b) for a, b in ((width, height), (height, width)))
    return View(*(unit * min(max(count, 1), tokens) for count in (across, down)))


def grouped(grid: Floats, size: int) -> Floats:
    """[rows, columns, width] to [squares, size * size, width]. Both are in reading order."""
    rows, columns, width = grid.shape
    squares = grid.reshape(rows // size, size, columns // size, size, width).swapaxes(1, 2)
    return squares.reshape(-1, size * size, width)


def concatenated(states: Floats, size: int) -> Floats:
    return grouped(states, size).reshape(-1, size * size * states.shape[2])
