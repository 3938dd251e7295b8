"""Render a sample's tiles to a PNG with pyopencl.

python samples/render.py samples/patterns/build/spirv/patterns.spv patterns.png
"""

import argparse
import json
import math
import os
import sys
from pathlib import Path

import numpy as np
from PIL import Image

TILES_PER_ROW = 4

# Intel's CPU runtime from PyPI does not register itself with the ICD loader.
_INTEL_RUNTIME_PATH = Path(sys.prefix, "lib", "libintelocl.so")
if _INTEL_RUNTIME_PATH.exists():
    os.environ.setdefault("OCL_ICD_VENDORS", str(_INTEL_RUNTIME_PATH))


def render_tiles(artifact: Path, tile_size: int) -> np.ndarray:
    """Run the kernel `render(image, tile)` for each slot of `artifact`. Return the tile grid."""
    import pyopencl as cl

    context = cl.create_some_context(interactive=False)
    queue = cl.CommandQueue(context)
    program_code = artifact.read_bytes() if artifact.suffix == ".spv" else artifact.read_text()
    kernel = cl.Kernel(cl.Program(context, program_code).build(), "render")
    slot_count = len(json.loads(artifact.with_suffix(".json").read_text())["slots"])
    row_count = math.ceil(slot_count / TILES_PER_ROW)
    tiles = np.zeros((row_count * TILES_PER_ROW, tile_size, tile_size, 3), np.float32)
    tile_buffer = cl.Buffer(context, cl.mem_flags.WRITE_ONLY, tiles[0].nbytes)
    for tile_index in range(slot_count):
        kernel(queue, (tile_size, tile_size), None, tile_buffer, np.uint32(tile_index))
        cl.enqueue_copy(queue, tiles[tile_index], tile_buffer)
    return np.vstack([np.hstack(row) for row in np.split(tiles, row_count)])


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument(
        "artifact", type=Path, help="a .spv or .cl file, with its manifest in the same directory"
    )
    parser.add_argument("output_path", type=Path, help="the PNG file to write")
    parser.add_argument("--side", type=int, default=224, help="a tile's width and height in pixels")
    options = parser.parse_args()
    linear_image = render_tiles(options.artifact, options.side).clip(0, 1)
    gamma_encoded_image = (linear_image ** (1 / 2.2) * 255).round().astype(np.uint8)
    Image.fromarray(gamma_encoded_image).save(options.output_path, optimize=True)
