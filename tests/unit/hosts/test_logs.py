import struct

from hypothesis import given
from hypothesis import strategies as st

from lbforge.hosts.docker.logs import lines_of_frames

FRAMES = [(1, b"one\nhalf \xc3"), (2, b"between\n"), (1, b"\xa9 line\n\n"), (2, b"\xff no end")]
STREAM = b"".join(struct.pack(">B3xI", kind, len(data)) + data for kind, data in FRAMES)


@given(st.integers(1, len(STREAM)))
def test_lines_come_whole_however_the_stream_is_cut(size):
    chunks = (STREAM[start : start + size] for start in range(0, len(STREAM), size))
    lines = [line for batch in lines_of_frames(chunks) for line in batch]
    assert lines == ["one", "between", "half é line", "", "\ufffd no end"]
