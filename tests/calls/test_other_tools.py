"""What programs for a Pool or for Dask's futures do: it works, or the error says what to write."""

import mmap
import multiprocessing
import re
import traceback
from concurrent.futures import Future

import numpy as np
import pytest

import peermr

MISTAKES = [
    (lambda c: c.starmap, "f(*arguments)"),
    (lambda c: c.gather, "future.result() for"),
    (lambda c: c.executor().apply_async, "use executor.submit("),
    (lambda c: c.executor().close, "use shutdown()"),
    (lambda c: c.executor(processes=2), "executor(max_workers=8"),
    (lambda c: c.imap(abs, [1], chunksize=4), "no chunksize"),
    (lambda c: c.imap(abs, [1], 4), "no chunksize"),
    (lambda c: c.map(pow, [1], [2]), "imap(f, firsts, seconds)"),
    (lambda c: peermr.connect(4), "connect(slots=4)"),
    (lambda c: peermr.connect(n_workers=4), "connect(slots=8)"),
    (lambda c: c.executor().submit(sum, [Future()]).result(), "Pass future.result()"),
    (lambda c: c.executor().submit(id, multiprocessing.Pipe()).result(), "Manager()"),
    (lambda c: c.imap(lambda n, held=multiprocessing.Value("i"): n, [1]), "Manager()"),  # noqa: B008
    (lambda c: np.sum(c.share(np.arange(3))), "use its .value"),
    (lambda c: c.share([1])[0], "use its .value"),
    (lambda c: c.share({}).keys, "use its .value"),
]


@pytest.mark.parametrize(("call", "advice"), MISTAKES)
def test_a_mistake_gets_advice(cluster, call, advice):
    with pytest.raises((AttributeError, TypeError, peermr.Refused), match=re.escape(advice)):
        call(cluster)


def test_closures_write_to_a_memmap_and_their_writes_load_no_code(cluster, tmp_path):
    table, made = np.memmap(tmp_path / "table", int, "w+", shape=4), []

    def writer(start):
        def write(n):
            made.append(n)
            table[n] = start + len(made)
            table.flush()

        return write

    with cluster.executor() as executor:
        for n in range(3):
            executor.submit(writer(10 * n), n).result()
        write = writer(100)
        executor.submit(write, 3).result()
        setup = executor._setups._latest
        executor.submit(write, 3).result()
        assert executor._setups._latest is setup
    assert [each // 10 for each in table] == [0, 1, 2, 10]
    assert table[0] == 1


def test_a_write_to_shared_memory_is_refused_and_not_lost(cluster):
    table = np.frombuffer(multiprocessing.RawArray("d", [1, 2]))
    assert list(cluster.imap(lambda n: table[n], range(2))) == [1, 2]
    with pytest.raises(ValueError, match="read-only"):
        list(cluster.imap(lambda n: table.fill(n), range(2)))


def test_a_memmap_whose_file_a_node_lacks_says_what_to_do(cluster, tmp_path):
    table = np.memmap(tmp_path / "table", int, "w+", shape=4)
    with cluster.executor(initializer=len, initargs=(table,)) as executor:
        (tmp_path / "table").unlink()
        error = executor.submit(abs, 1).exception()
    assert 'mode="r"' in "".join(traceback.format_exception(error))


def test_later_calls_do_not_read_shared_memory_that_was_closed(cluster):
    memory = mmap.mmap(-1, 1 << 16)
    table = np.ndarray(1 << 16, "u1", memory)

    def read(n):
        return table[n]

    assert list(cluster.imap(read, [1])) == [0]
    memory.close()
    assert list(cluster.imap(lambda n: -n, [1])) == [-1]
    with pytest.raises(ValueError, match="has been closed"):
        cluster.imap(read, [1])


def test_later_calls_do_not_need_the_manager_of_earlier_ones(cluster):
    with multiprocessing.get_context("spawn").Manager() as manager:
        held = [manager.list()]
        list(cluster.imap(lambda n: held[0].append(n), [1]))
        assert list(held[0]) == [1]
    assert list(cluster.imap(lambda n: -n, [1])) == [-1]
