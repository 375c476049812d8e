"""Shared and large values, in the client and with no cluster."""

import gc
import pickle
from dataclasses import dataclass

import pytest

import peermr
from peermr.job.sharing.shared import close_values, share
from peermr.job.sharing.stored import collecting, own_block, store
from peermr.job.travel.pickled_code import pickle_code, unpickler_of
from peermr_protocol.records.spec import BLOCK_BYTES
from tests.support.engine import write_job

numpy = pytest.importorskip("numpy")


@dataclass
class Model:
    weights: object


@pytest.mark.parametrize("size", [1, BLOCK_BYTES - 1, BLOCK_BYTES, 2 * BLOCK_BYTES + 5])
def test_stored_pieces_are_one_buffer_and_writing_to_it_changes_no_other(size):
    data = numpy.random.default_rng(size).bytes(size)
    stored = store([data[:3], b"", data[3:]])
    assert stored is store([data])
    changed = stored.view(writable=True)
    changed[-1] ^= 1
    assert bytes(stored.view()) == data != bytes(changed)


def test_a_block_goes_with_the_last_value_that_has_it():
    first, second = (store([b"x" * BLOCK_BYTES, end]) for end in (b"1", b"2"))
    common, own = map(own_block, first.blocks)
    view = first.view()
    del first
    assert (common.exists(), own.exists(), view[-1]) == (True, False, ord("1"))
    del second
    assert not common.exists()


@pytest.mark.parametrize(
    "array",
    [
        numpy.arange(12.0).reshape(3, 4),
        numpy.asfortranarray(numpy.arange(12).reshape(3, 4)),
        numpy.arange(12).reshape(3, 4)[::2, 1:],
        numpy.array(["2026-03-01", "NaT"], "M8[D]"),
        numpy.array([(1, "a")], "i4,U3"),
        numpy.array(7),
    ],
    ids=["plain", "by columns", "slice", "times", "records", "no axis"],
)
def test_an_array_is_mapped_read_only(array):
    found = share({"model": Model(array)}).value["model"].weights
    numpy.testing.assert_array_equal(found, array, strict=True)
    assert (found.flags.writeable, found.flags.owndata, found.flags.aligned) == (False, False, True)


def test_a_value_is_as_it_was_when_it_was_shared():
    pandas = pytest.importorskip("pandas")
    frame = pandas.DataFrame({"n": [1, 2], "text": ["a", None], "any": [(), 1]})
    inner = share(None)
    handle = share([frame, numpy.empty(0), inner, len])
    expected, frame.loc[0, "n"] = frame.copy(), 5
    pandas.testing.assert_frame_equal(handle.value[0], expected)
    assert (handle.value[2].value, handle.value[3]) == (None, len)
    assert pickle.loads(pickle.dumps(handle)).value is handle.value
    assert len(pickle.dumps(handle)) < 500


def test_a_change_to_a_value_does_not_outlast_its_program():
    small, changed, kept = share([1]), share(list(range(10**5))), share(list(range(1, 10**5)))
    small.value[0] = changed.value[0] = "changed"
    first = kept.value
    close_values()
    assert (small.value, changed.value[0], kept.value is first) == ([1], 0, True)


def test_errors_name_their_cause():
    with pytest.raises(peermr.Refused, match=r"value to share cannot be pickled.*generator"):
        share(n for n in ())
    data = pickle.dumps(share("gone"))
    gc.collect()
    with pytest.raises(peermr.PeermrError, match="lasts as long as the handle"):
        _ = pickle.loads(data).value


@pytest.mark.parametrize("own_process", [False, True])
def test_peermr_testing_reads_a_handle_in_a_closure_a_param_and_a_pair(tmp_path, own_process):
    handle = share(Model(numpy.arange(5)))

    def mapper(key, given):
        handles = (handle, given, peermr.task().params["model"])
        yield key, [int(each.value.weights[key]) for each in handles]

    job, params = peermr.Job(mapper=mapper), {"model": handle}
    output = peermr.testing.run(job, [(3, handle)], params=params, own_process=own_process)
    assert output == [(3, [3, 3, 3])]
    file = write_job(
        tmp_path, "import peermr\ndef mapper(k, v): yield k, peermr.task().params['n'].value"
    )
    assert peermr.testing.run(file, [(0, 0)], params={"n": share(7)}) == [(0, 7)]


def test_a_large_global_keeps_its_blocks_while_others_change_and_what_they_share():
    rows = [[str(n)] for n in range(60_000)]
    index, array, small = {"first": rows[0]}, numpy.arange(100_000), 0

    def function():
        return small, rows, index, array

    def pack():
        with collecting() as used:
            return pickle_code(function).data, set(used)

    _, before = pack()
    small = "another"
    data, after = pack()
    assert (len(before), after, len(data) < 10_000) == (2, before, True)
    found = unpickler_of(data, pickle.Unpickler).load()()
    assert (found[0], found[1], found[2]["first"] is found[1][0]) == (small, rows, True)
    array[5] = rows[7][0] = -1
    assert not pack()[1] & before
