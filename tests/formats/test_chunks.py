import io

import pytest

from peermr.core.rules import CorruptData
from peermr.formats.chunks import make_chunk, read_chunk

PAYLOAD = b"the same words " * 20


@pytest.mark.parametrize("compress", [False, True])
def test_a_chunk_reads_back_and_any_damage_is_noticed(compress):
    data = b"".join(make_chunk(PAYLOAD, compress=compress))
    assert (len(data) < len(PAYLOAD)) == compress
    assert read_chunk(io.BytesIO(data)) == PAYLOAD
    for index in range(len(data)):
        flipped = data[:index] + bytes([data[index] ^ 1]) + data[index + 1 :]
        for damaged in (flipped, data[:index]):
            with pytest.raises(CorruptData):
                read_chunk(io.BytesIO(damaged))
