"""The decoder of sequential JPEG: which lane works on which frame."""

import numpy as np

from recordio.images.compiled.jpeg.codebook import CODEBOOK
from recordio.images.compiled.jpeg.huffman import LANES, decode_alone, decode_together
from recordio.images.compiled.jpeg.lanes import (
    LANE,
    QUEUE,
    begin,
    choose_tables,
    close_band,
    has_more,
    open_band,
    rows_to_share,
    take_over,
)
from recordio.images.compiled.jpeg.stream import closing_marker
from recordio.images.compiled.memory import address, record
from recordio.images.jpeg import EOI
from recordio.jit import Record, kernel

# `order` lists the lanes, with the `busy` ones first.
DECODER = record("busy", codebook=CODEBOOK, lanes=(LANE, LANES), order=(np.int64, LANES), queue=QUEUE)


@kernel
def reset(decoder: Record) -> None:
    for index in range(LANES):
        decoder.order[index] = index


@kernel
def start(decoder: Record, frames: Record, index: int) -> None:
    """Give a frame that has been laid out to a free lane, unless it proves unsound at once."""
    frame, lane, others = frames[index], decoder.lanes[decoder.order[decoder.busy]], 0
    for other in range(LANES):
        others |= frames[other].sets
    lane.frame = index
    begin(lane, frame, frame.first_row, frame.stop_row)
    frame.sound = choose_tables(frame, decoder.codebook, others) and open_band(lane, frame)
    frame.lanes = frame.sound
    decoder.busy += frame.sound


@kernel
def advance(decoder: Record, frames: Record) -> int:
    """Decode until no lane is left on some frame, and return its index. Call it when no frame can start."""
    lanes, order, entries = decoder.lanes, decoder.order, address(decoder.codebook.entries)
    while True:
        while decoder.busy < LANES and _share(decoder, frames):
            pass
        place = 0
        if decoder.busy > 1:
            place = decode_together(entries, lanes, order, decoder.busy)
        else:
            decode_alone(entries, lanes[order[0]])
        lane = lanes[order[place]]
        frame = frames[lane.frame]
        frame.sound = frame.sound and close_band(lane, frame, decoder.queue)
        if frame.sound and has_more(lane, frame):
            frame.sound = open_band(lane, frame)
            if frame.sound:
                continue
        elif frame.sound and lane.stop_row == frame.stop_row:
            frame.sound = closing_marker(lane.stream) == EOI
        decoder.busy -= 1
        order[place], order[decoder.busy] = order[decoder.busy], order[place]
        frame.lanes -= 1
        if not frame.lanes:
            return lane.frame


@kernel
def _share(decoder: Record, frames: Record) -> bool:
    """Have a free lane take rows from the lane that can spare the most. False if none did."""
    lanes, order = decoder.lanes, decoder.order
    busiest, most = lanes[0], 0
    for place in range(decoder.busy):
        lane = lanes[order[place]]
        rows = rows_to_share(lane, frames[lane.frame]) if frames[lane.frame].sound else 0
        if rows > most:
            busiest, most = lane, rows
    if not most:
        return False
    lane, frame = lanes[order[decoder.busy]], frames[busiest.frame]
    take_over(lane, busiest, frame, most)
    frame.sound = open_band(lane, frame)
    frame.lanes += frame.sound
    decoder.busy += frame.sound
    return True
