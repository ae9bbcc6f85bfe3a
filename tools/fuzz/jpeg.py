"""Fuzz the JPEG kernels: whatever they accept must equal Pillow, and they must stay inside their memory.

Every input, output and scratch area lies against a page that faults when touched. Needs POSIX.
"""

import argparse
import ctypes
import faulthandler
import io
import mmap
import random
import re
import warnings
from collections import Counter
from itertools import pairwise
from unittest import mock

import cv2
import numpy as np
from PIL import Image

from recordio import native
from recordio.images import codec, geometry, kernels, reference
from recordio.images.compiled import driver, entries, jobs

BATCH = 32
SLOT = 256 * mmap.PAGESIZE  # For one file, or one image's pixels.
MOST_PIXELS = 1 << 17  # A mutated size can be any; beyond this Pillow would take too long.
SPECIAL = [0, 1, 2, 4, 8, 0x0F, 0x11, 0x12, 0x21, 0x22, 0x7F, 0x80, 0xC0, 0xC4, 0xD0, 0xD1, 0xD9, 0xDA, 0xFF]
MARKERS = [b"[\xc0\xc2]", b"\xc4", b"\xda", b"\xdd", b"\xe1", b"[\xd0-\xd7]"]  # As patterns.

_libc = ctypes.CDLL(None, use_errno=True)
_libc.mprotect.argtypes = ctypes.c_void_p, ctypes.c_size_t, ctypes.c_int


def protect(memory, page_starts, access):
    for start in page_starts:
        if _libc.mprotect(memory.ctypes.data + start, mmap.PAGESIZE, access):
            raise OSError(ctypes.get_errno(), "mprotect failed")


class Slots:
    """Stretches of memory, with a guard page before and after each."""

    def __init__(self, count, size):
        self.size = size + -size % mmap.PAGESIZE
        self.pitch = self.size + mmap.PAGESIZE
        self.memory = np.frombuffer(mmap.mmap(-1, count * self.pitch + mmap.PAGESIZE), np.uint8)
        protect(self.memory, range(0, len(self.memory), self.pitch), 0)

    def start(self, slot, nbytes, at_end):
        return slot * self.pitch + mmap.PAGESIZE + (self.size - nbytes if at_end else 0)

    def cut(self, slot, nbytes, at_end=True):
        return self.memory[self.start(slot, nbytes, at_end) :][:nbytes]


def guarded(render):
    """`entries.render_images`, on scratch memory in which each area ends in a guard page."""
    scratch = Slots(1, 1 << 30).cut(0, 1 << 30)  # More than any call asks for.

    def call(state, _, *arguments):
        needed = render(state, scratch[:0], *arguments)
        assert needed <= len(scratch)
        ends = [needed // entries.AREAS * (area + 1) for area in range(entries.AREAS) if needed]
        guards = [(end // mmap.PAGESIZE - 1) * mmap.PAGESIZE for end in ends]
        protect(scratch, guards, 0)
        render(state, scratch[:needed], *arguments)
        protect(scratch, guards, mmap.PROT_READ | mmap.PROT_WRITE)
        return 0

    return call


def make_file(rng):
    """A small valid JPEG, of any kind that the kernels take."""
    # The middling ones are shared among lanes, and the largest outgrow the stream's buffer.
    ((least, largest),) = rng.choices([(1, 56), (1, 130), (1, 260), (340, 360)], [880, 100, 17, 3])
    width, height, harsh = rng.randint(least, largest), rng.randint(least, largest), least > 1
    noise = np.random.default_rng(rng.getrandbits(32))
    coarse = Image.fromarray(noise.integers(0, 256, (3, 4, 3), np.uint8))
    grain = noise.normal(0, 200 if harsh else rng.choice([0, 4, 30, 200]), (height, width, 3))
    pixels = (np.asarray(coarse.resize((width, height))) + grain).clip(0, 255).astype(np.uint8)
    quality = 100 if harsh else rng.choice([1, 30, 75, 95, 100])
    restart = rng.choice([0, 0, 0, 1, 3, 4, rng.randint(1, 40)])
    optimize, progressive = rng.random() < 0.5, rng.random() < 0.4
    # Pillow cannot write 4:4:0, nor hold a large and noisy file whose tables it must compute.
    if rng.random() < 0.2 or (largest > 100 and (optimize or progressive)):
        sampling = getattr(cv2, f"IMWRITE_JPEG_SAMPLING_FACTOR_{rng.choice([440, 440, 444, 420])}")
        options = [cv2.IMWRITE_JPEG_SAMPLING_FACTOR, sampling, cv2.IMWRITE_JPEG_PROGRESSIVE, int(progressive)]
        options += [cv2.IMWRITE_JPEG_QUALITY, quality, cv2.IMWRITE_JPEG_RST_INTERVAL, restart]
        return cv2.imencode(".jpg", pixels, options)[1].tobytes()
    options = {"quality": quality, "subsampling": rng.randrange(3), "restart_marker_blocks": restart}
    if rng.random() < 0.4:
        exif = Image.Exif()
        exif.endian = rng.choice("<>")
        exif.update({0x010E: "a caption", 0x0112: rng.randint(1, 8), 0x011A: 72.0, 0x0128: 2})
        options["exif"] = exif
    if rng.random() < 0.1:
        options["xmp"] = rng.choice([b'<a tiff:Orientation="%d"/>', b"<tiff:Orientation>%d<"]) % rng.choice(
            [1, 6]
        )
    if rng.random() < 0.1:
        options["icc_profile"] = b"profile"
    image, out = Image.fromarray(pixels[..., 0] if rng.random() < 0.15 else pixels), io.BytesIO()
    image.save(out, "JPEG", optimize=optimize, progressive=progressive, **options)
    data = out.getvalue()
    if rng.random() < 0.1:  # Adobe's segment in place of JFIF's.
        data = data[:2] + b"\xff\xee\0\x0eAdobe\0\x64\0\0\0\0\1" + data[20:]
    if rng.random() < 0.1:  # The first quantisers in 16 bits.
        at = data.index(b"\xff\xdb\0\x43\0")
        wide = np.frombuffer(data, np.uint8, 64, at + 5).astype(">u2").tobytes()
        data = data[:at] + b"\xff\xdb\0\x83\x10" + wide + data[at + 69 :]
    return data


def rearrange(rng, data):
    """Move, repeat or drop one scan of a progressive file, with its tables. Some such orders are valid."""
    ends = [found.end() for found in re.finditer(rb"\xff\xda.*?(?=\xff[\xc4\xd9\xda])", data, re.DOTALL)]
    scans = [data[start:end] for start, end in pairwise(ends)]
    if scans:
        at = rng.randrange(len(scans))
        chosen = scans[at] if rng.random() < 0.1 else scans.pop(at)
        if rng.random() < 0.8:
            scans.insert(rng.randint(0, len(scans)), chosen)
    return data[: ends[0]] + b"".join(scans) + data[ends[-1] :]


def find_any(rng, data, marker):
    return rng.choice([found.start() for found in re.finditer(marker, data)] or [0])


def mutate(rng, original, other):
    original = rearrange(rng, original) if rng.random() < 0.3 else original
    data, scan = bytearray(original), original.index(b"\xff\xda")
    for _ in range(rng.choice([0, 1, 1, 1, 1, 2, 2, 3, 8])):
        marker = find_any(rng, original, b"\xff" + rng.choice(MARKERS))
        places = [
            (2, scan),
            (scan, len(data)),
            (scan, len(data)),
            (marker, marker + rng.choice([2, 12, 20, 80])),
            (len(data) - 6, len(data)),
        ]
        at = max(0, min(rng.randint(*sorted(rng.choice(places))), len(data) - 1))
        span, kind = rng.choice([1, 1, 2, 5, 40]), rng.randrange(12)
        if kind < 4:
            data[at] ^= 1 << rng.randrange(8)
        elif kind < 6:
            data[at] = rng.choice(SPECIAL)
        elif kind == 6:
            data[at : at + span] = rng.randbytes(span)
        elif kind == 7:
            data[at:at] = rng.choice([bytes([0xFF, rng.choice(SPECIAL)]), data[at : at + span], bytes(span)])
        elif kind == 8:
            del data[at + 1 : at + 1 + span]
        elif kind == 9:
            data[at + 1 :] = rng.choice([b"", b"\xff\xd9", other[rng.randrange(len(other)) :]])
        elif kind == 10:  # Coarser quantisers make the inverse DCT's numbers large.
            table = original.index(b"\xff\xdb") + 5
            data[table : table + 64] = bytes(rng.choices(range(1, rng.choice([8, 32, 256])), k=64))
        else:  # A symbol takes another's meaning.
            symbols = find_any(rng, original, b"\xff\xc4") + 21
            data[min(symbols + rng.randrange(12), len(data) - 1)] = rng.randrange(256)
    return bytes(data)


def random_axis(rng, length):
    crop = rng.randint(1, length)
    resized = rng.choice([crop, rng.randint(1, 70)])
    start = rng.randint(-3, resized - 1)
    return rng.randint(0, length - crop), crop, resized, start, rng.randint(4, 70), rng.randrange(2)


def check_batch(rng, files, inputs, outputs, tally):
    starts = [inputs.start(slot, len(file), rng.random() < 0.8) for slot, file in enumerate(files)]
    for start, file in zip(starts, files, strict=True):
        inputs.memory[start : start + len(file)] = np.frombuffer(file, np.uint8)
    mode, upright = rng.choice(["RGB", "RGB", "L"]), rng.random() < 0.9
    sources, widths, heights, _ = driver.probe(inputs.memory, starts, [len(file) for file in files], upright)
    sources[jobs.KIND, widths * heights > MOST_PIXELS] = jobs.DECLINED
    declined = sources[jobs.KIND] == jobs.DECLINED
    widths[declined] = heights[declined] = 1
    tally["headers accepted"] += int((~declined).sum())

    axes = [
        (random_axis(rng, w), random_axis(rng, h))
        for w, h in zip(widths.tolist(), heights.tolist(), strict=True)
    ]
    cropped = geometry.Geometry(np.array(axes).transpose(2, 1, 0).reshape(geometry.FIELDS, -1))
    cropped.filter, cropped.fill = rng.choice(geometry.FILTERS), (9,)
    decoded = {}
    for name, plan in ("whole", geometry.Geometry.whole(widths, heights)), ("cropped", cropped):
        dtype = np.dtype(np.uint8 if name == "whole" else rng.choice([np.uint8, np.float32]))
        outs = []
        for slot, (height, width) in enumerate(plan.table[[geometry.HEIGHT, geometry.WIDTH]].T.tolist()):
            channels = codec.MODES[mode]
            flat = outputs.cut(slot, channels * height * width * dtype.itemsize, rng.random() < 0.8).view(
                dtype
            )
            planar = flat.reshape(channels, height, width).transpose(1, 2, 0)
            outs.append(rng.choice([planar, flat.reshape(height, width, channels)]))
        style = driver.style(codec.MODES[mode], dtype.itemsize, plan.filter, plan.fill)
        done = driver.render(sources, plan.table, driver.image_targets(outs), style, inputs.memory)
        for row in np.flatnonzero(list(done)):
            try:
                if row not in decoded:
                    decoded[row] = codec.decode(files[row], mode, upright)
                assert decoded[row].size == (widths[row], heights[row]), "the sizes differ"
                column = plan.table[:, row].tolist()
                expected = reference.render(decoded[row], column, plan.filter, plan.fill)
                assert np.array_equal(outs[row], expected), f"the pixels differ: {column}, {plan.filter}"
            except (AssertionError, codec.ImageError) as error:
                # Not raised: a test runner would print this frame's arrays, guard pages and all.
                print(f"{name}, {mode}: {error}\n{files[row].hex()}")
                tally["wrong"] += 1
            tally[f"{name} accepted"] += 1
            tally[f"{name} progressive accepted"] += int(sources[jobs.KIND, row] == jobs.PROGRESSIVE)


def fuzz(count, seed=0):
    rng, tally = random.Random(seed), Counter(wrong=0)
    inputs, outputs = Slots(BATCH, SLOT), Slots(BATCH, SLOT)
    if native.load(kernels.DRIVER) is None or native.load(kernels.PROGRESSIVE) is None:
        raise SystemExit("the kernels cannot be used here")
    workspace = driver._Workspace()
    workspace.state = Slots(1, entries.STATE.itemsize).cut(0, entries.STATE.itemsize).view(entries.STATE)
    originals = [make_file(rng) for _ in range(100)]
    with (
        mock.patch.object(driver, "render_images", guarded(driver.render_images)),
        mock.patch.object(driver, "_idle", [workspace]),
        warnings.catch_warnings(action="ignore"),  # Pillow's, about damaged EXIF.
    ):
        while tally["inputs"] < count:
            originals[rng.randrange(len(originals))] = make_file(rng)
            size = rng.choice([1, 2, 3, 5, BATCH])  # Few images leave lanes free.
            files = [mutate(rng, *rng.sample(originals, 2)) for _ in range(size)]
            check_batch(rng, files, inputs, outputs, tally)
            tally["inputs"] += size
    return tally


if __name__ == "__main__":
    faulthandler.enable()
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--inputs", type=int, default=100_000)
    parser.add_argument("--seed", type=int, default=0)
    arguments = parser.parse_args()
    tally = fuzz(arguments.inputs, arguments.seed)
    print(dict(tally))
    raise SystemExit(tally["wrong"] > 0)
