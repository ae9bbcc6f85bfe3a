"""One JPEG that is being decoded: the region that is wanted, and the planes of samples that cover it."""

import numpy as np

from recordio.images.compiled.jpeg.idct import dequantise, read_quantisers
from recordio.images.compiled.jpeg.markers import HEADER
from recordio.images.compiled.memory import record
from recordio.jit import Record, inlined_kernel, kernel

BLOCK = 128  # The bytes of a block's coefficients, which are int16 in zigzag order.

COMPONENT = record(
    *("across", "down", "offset"),  # Its blocks in an MCU, and the bytes before them.
    *("halved_across", "halved_down", "width", "height"),
    *("origin", "pitch"),  # Where sample (0, 0) would be. Only the region's MCUs are really there.
    blank=(np.uint16, 64),  # A block before sequential decoding.
    quantisers=(np.uint16, 64),
    ceilings=(np.uint16, 64),
)

FRAME = record(
    "sets",  # A bit for each set of Huffman tables in use.
    *("lanes", "sound"),  # How many lanes work on it, and whether all has been well so far.
    *("left", "top", "width", "height"),  # The region, in stored pixels.
    *("first_column", "stop_column", "first_row", "stop_row"),  # The region, in MCUs.
    *("columns", "mcu_bytes"),  # MCUs in a row of the image, and the bytes of one's blocks.
    components=(COMPONENT, 3),
    header=HEADER,
)


@kernel
def lay_out(frame: Record, region: tuple[int, int, int, int], area: int) -> bool:
    """Place the planes of `region` in `area`. The header has been read."""
    header, luma = frame.header, frame.header.codings[0]
    frame.left, frame.top, frame.width, frame.height = left, top, width, height = region
    if left + width > header.width or top + height > header.height:
        return False
    # Upsampling looks one pixel past the region.
    mcu_width, mcu_height, margin_x, margin_y = 8 * luma.across, 8 * luma.down, luma.across - 1, luma.down - 1
    frame.first_column = max(left - margin_x, 0) // mcu_width
    frame.first_row = max(top - margin_y, 0) // mcu_height
    frame.stop_column = (min(left + width + margin_x, header.width) - 1) // mcu_width + 1
    frame.stop_row = (min(top + height + margin_y, header.height) - 1) // mcu_height + 1
    frame.columns, frame.mcu_bytes = (header.width - 1) // mcu_width + 1, 0
    for index in range(header.components):
        component, coding = frame.components[index], header.codings[index]
        across, down = component.across, component.down = coding.across, coding.down
        component.offset = frame.mcu_bytes
        frame.mcu_bytes += BLOCK * across * down
        component.halved_across, component.halved_down = luma.across - across, luma.down - down
        component.width = (header.width + component.halved_across) >> component.halved_across
        component.height = (header.height + component.halved_down) >> component.halved_down
        # Between two lines lie 16 spare bytes, for an odd block's double and for upsampling's neighbours.
        pitch = component.pitch = 8 * across * (frame.stop_column - frame.first_column) + 16
        component.origin = area + 16 - 8 * (across * frame.first_column + down * frame.first_row * pitch)
        area += 8 * down * (frame.stop_row - frame.first_row) * pitch
        read_quantisers(component, coding.quantisers)
    return True


@inlined_kernel
def queue_pair(pair: Record, component: Record, x: int, y: int, block: int, second: int) -> bool:
    """Ready two blocks for the inverse DCT. True if a coefficient is too large.

    The first is at column `x` and row `y` of the component's blocks. An odd one is paired with itself, and
    its double lands where later blocks will.
    """
    pair.target, pair.pitch = component.origin + 8 * (y * component.pitch + x), component.pitch
    return dequantise(pair.values, block, second, component.quantisers, component.ceilings)
