"""The stored bytes of structured samples."""

import struct
import zlib

import msgpack
import numpy as np
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra import numpy as arrays

from recordio import Reader
from recordio.fields import schema
from recordio.fields.payload import PlainPacker, pack_fields
from tests.fields.support import written
from tests.fields.test_missing_and_lists import full

DTYPES = (
    arrays.boolean_dtypes() | arrays.integer_dtypes(endianness="<") | arrays.floating_dtypes(endianness="<")
)
VALUES = (
    st.builds(np.ones, arrays.array_shapes(min_dims=0, min_side=0, max_side=45), DTYPES)
    | st.integers(-(2**63), 2**63 - 1)
    | st.floats()
    | st.booleans()
    | st.builds(np.float32, st.integers(0, 9))
    | st.text()
    | st.binary()
)


@given(st.dictionaries(st.text(), VALUES, min_size=1, max_size=20), VALUES)
def test_the_quick_packer_gives_the_same_bytes_or_declines(sample, other):
    values = schema.conform(sample, {})
    fields = schema.fields_of(values)
    packer = PlainPacker(fields)
    assert packer.pack(dict(reversed(sample.items()))) == pack_fields(values)
    changed = sample | {next(iter(sample)): other}
    values = schema.conform(changed, fields)
    assert packer.pack(changed) in (None, schema.fit(fields, values) and pack_fields(values))


def test_the_bytes_are_as_documented(path):
    def head(dtype, *shape):
        return struct.pack(f"<4sI{len(shape)}I", dtype, len(shape), *shape)

    sample = full() | {"caption": None}
    name, stored = msgpack.unpackb(Reader(written(path, [sample]))[0])
    assert (name, stored["caption"], stored["captions"]) == ("recordio/1", None, ["a", "b"])
    assert stored["frames"] == [(2, image.data) for image in sample["frames"]]
    assert stored["boxes"] == (4, struct.pack("<I", 1) + head(b"<f4", 1, 4) + struct.pack("<4f", 1, 2, 3, 4))
    points = struct.pack("<3I", 1, 0, 1) + head(b"<f4", 1, 2, 3) + struct.pack("<6f", 1, 2, 1, 3, 4, 1)
    assert stored["points"] == (5, points)
    code, masks = stored["instances"]
    assert (code, masks[:20]) == (6, head(b"|b1", 1, 30, 40))
    assert zlib.decompress(masks[20:]) == sample["instances"].values.tobytes()
