import io
import pickle

import numpy as np
import pytest

from peermr.formats.chunks import CorruptData, Encoder, TooLarge, make_chunk, read_chunk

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


def test_encoding_does_not_depend_on_shared_objects():
    word = "shared word"
    copies = [" ".join(word.split()) for _ in range(2)]
    assert Encoder().encode([word, word]) == Encoder().encode(copies)


def test_a_value_that_contains_itself_is_encoded():
    loop = []
    loop.append(loop)
    copy = pickle.loads(Encoder().encode(loop))
    assert copy[0] is copy


def test_a_failure_leaves_nothing_in_the_next_encoding():
    encoder = Encoder()
    with pytest.raises(TooLarge):
        encoder.encode(["x" * 1000] * 1000, limit_bytes=100)
    with pytest.raises(TypeError):
        encoder.encode([1, (n for n in ())])
    assert encoder.encode([1]) == Encoder().encode([1])


def test_any_number_of_frozensets():
    encoder = Encoder()
    for value in (frozenset({1}), [frozenset({1})], [frozenset({n}) for n in range(100)]):
        [data] = {encoder.encode(value) for _ in range(100)}
        assert pickle.loads(data) == value


@pytest.mark.parametrize("order", ["C", "F"])
def test_a_large_array(order):
    array = np.arange(90_000).reshape(300, 300).copy(order)
    assert (pickle.loads(Encoder().encode(array)) == array).all()
