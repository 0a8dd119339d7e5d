import contextlib
import io
import tempfile
from pathlib import Path

import pytest
import tensorflow as tf
from hypothesis import given, settings
from hypothesis import strategies as st
from sources import read

from tpuline.records import tfrecord

seeded = settings(max_examples=60, deadline=None, derandomize=True, database=None)
INTEGERS = st.integers(-(2**63), 2**63 - 1)
# Sizes on both sides of each point where a length takes one more byte.
LONG_BYTES = st.builds(
    lambda n, d: b"\xa5" * (2**n + d), st.sampled_from([7, 14, 21]), st.integers(-40, 2)
)
NAMES = st.text(min_size=1)


@seeded
@given(
    st.lists(st.dictionaries(NAMES, st.binary() | LONG_BYTES | INTEGERS, max_size=4), max_size=3)
)
def test_tensorflow_reads_back_whatever_is_written(examples):
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "shard")
        path.write_bytes(b"".join(tfrecord.frame(tfrecord.encode_example(e)) for e in examples))
        assert read([path]) == examples


@seeded
@given(st.dictionaries(NAMES, st.lists(st.binary()) | st.lists(INTEGERS), max_size=4))
def test_whatever_tensorflow_writes_is_read_back(features):
    example = tf.train.Example()
    for name, values in features.items():
        kind = "bytes_list" if values and isinstance(values[0], bytes) else "int64_list"
        getattr(example.features.feature[name], kind).value.extend(values)
    with tempfile.TemporaryDirectory() as folder:
        with tf.io.TFRecordWriter(f"{folder}/shard") as writer:
            writer.write(example.SerializeToString())
        [(_, record)] = tfrecord.read_records(io.BytesIO(Path(folder, "shard").read_bytes()))
    assert features == {
        name: [record[value] if isinstance(value, slice) else value for value in values]
        for name, values in tfrecord.decode_example(record).items()
    }


def test_every_cut_and_every_flipped_bit_is_noticed():
    whole = tfrecord.frame(tfrecord.encode_example({"a": b"text", "b": 7}))
    cuts = [whole[:size] for size in range(1, len(whole))]
    flips = [
        (int.from_bytes(whole) ^ 1 << bit).to_bytes(len(whole)) for bit in range(8 * len(whole))
    ]
    for content in cuts + flips:
        with pytest.raises(tfrecord.DamagedRecordError):
            list(tfrecord.read_records(io.BytesIO(content)))


@seeded
@given(st.binary())
def test_bytes_that_are_no_example_raise_nothing_but_our_error(content):
    with contextlib.suppress(tfrecord.DamagedRecordError):
        assert isinstance(tfrecord.decode_example(content), dict)
