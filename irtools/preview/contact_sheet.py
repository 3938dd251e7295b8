"""Arranges labelled preview tiles in a grid, and encodes it as a PNG file."""

import io
import math
import struct
import zlib
from functools import lru_cache

import numpy as np
from PIL import Image, ImageDraw, ImageFont
from PIL.PngImagePlugin import putchunk

Pixels = np.ndarray[tuple[int, ...], np.dtype[np.uint8]]
_BYTES_PER_LINEAR_PIXEL = 12  # three floats
_GAMMA = 2.2
_PNG_BIT_DEPTH, _PNG_COLOUR_TYPE_RGB = 8, 2
_TILE_SPACING, _LABEL_HEIGHT = 4, 14
_BACKGROUND_COLOUR, _TEXT_COLOUR = (30, 30, 34), (220, 220, 220)
_STRIPE_COLOURS = np.array([(255, 0, 255), (0, 0, 0)], np.uint8)


def make_labelled_tile(data: bytes, label: str) -> Pixels:
    """Convert linear float RGB to a tile with `label` below it. NaN and infinity become stripes."""
    size = math.isqrt(len(data) // _BYTES_PER_LINEAR_PIXEL)
    linear_pixels = np.frombuffer(data, np.float32).reshape(size, size, 3)
    pixels = (np.nan_to_num(linear_pixels).clip(0, 1) ** (1 / _GAMMA) * 255 + 0.5).astype(np.uint8)
    rows, columns = np.nonzero(~np.isfinite(linear_pixels).all(axis=2))
    pixels[rows, columns] = _STRIPE_COLOURS[((rows + columns) % 8 > 5).astype(int)]
    image = Image.new("RGB", (size, size + _LABEL_HEIGHT), _BACKGROUND_COLOUR)
    image.paste(Image.fromarray(pixels))
    ImageDraw.Draw(image).text((0, size + 1), label, _TEXT_COLOUR, _load_font())
    return np.asarray(image)


@lru_cache(maxsize=1)
def _load_font() -> ImageFont.FreeTypeFont | ImageFont.ImageFont:
    return ImageFont.load_default(11)


def encode_contact_sheet(tiles: list[Pixels]) -> bytes:
    column_count = len(tiles) if len(tiles) <= 4 else math.ceil(math.sqrt(len(tiles)))
    row_count = math.ceil(len(tiles) / column_count)
    tile_height, tile_width = tiles[0].shape[:2]
    width = column_count * (tile_width + _TILE_SPACING) + _TILE_SPACING
    height = row_count * (tile_height + _TILE_SPACING) + _TILE_SPACING
    # Each PNG scanline starts with its filter type, which is 0 for no filter.
    scanlines = np.tile(np.array([0, *_BACKGROUND_COLOUR * width], np.uint8), (height, 1))
    for index, tile in enumerate(tiles):
        row, column = divmod(index, column_count)
        top = row * (tile_height + _TILE_SPACING) + _TILE_SPACING
        left = column * (tile_width + _TILE_SPACING) + _TILE_SPACING
        destination = scanlines[top:, 1 + 3 * left :][:tile_height, : 3 * tile_width]
        destination[:] = tile.reshape(destination.shape)
    # Pillow's encoder tries every filter on every scanline. Either that or compression would
    # double the time of a rebuild in `irtools watch`.
    output = io.BytesIO()
    output.write(b"\x89PNG\r\n\x1a\n")
    putchunk(
        output,
        b"IHDR",
        struct.pack(">IIBBxxx", width, height, _PNG_BIT_DEPTH, _PNG_COLOUR_TYPE_RGB),
    )
    putchunk(output, b"IDAT", zlib.compress(scanlines.data, 0))
    putchunk(output, b"IEND")
    return output.getvalue()
