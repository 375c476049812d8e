"""The joblib back end, and scikit-learn on it."""

import itertools
import os
import threading

import joblib
import numpy as np
import pytest
from joblib import Parallel, delayed

import peermr
from peermr.calls import repeats
from peermr.job.sharing import large
from tests.calls import work
from tests.support.nodes import ProcessCluster, is_alive, kill_at_once, wait_until


@pytest.fixture
def backend(cluster):
    with joblib.parallel_config(backend=(backend := cluster.joblib_backend())):
        yield backend


@pytest.fixture
def gate(tmp_path):
    yield (gate := work.Gate(tmp_path / "gate"))
    gate.open()


@pytest.mark.usefixtures("backend")
class TestParallel:
    def test_calls_run_on_the_nodes_unless_n_jobs_is_1(self):
        assert Parallel()(delayed(pow)(n, 2) for n in range(3000)) == [n * n for n in range(3000)]
        for n_jobs, is_here in [(None, False), (-1, False), (8, False), (1, True)]:
            assert (Parallel(n_jobs)([delayed(os.getpid)()]) == [os.getpid()]) == is_here
        assert joblib.effective_n_jobs(-1) == 2

    def test_one_parallel_serves_again_after_an_exception(self):
        with Parallel() as parallel:
            with pytest.raises(work.OutOfStock) as raised:
                parallel(delayed(work.sell)(n) for n in range(10))
            with pytest.raises(TypeError, match="pickle"):
                parallel(delayed(id)(n < 50 or threading.Lock()) for n in range(60))
            assert parallel(delayed(work.sell)(n) for n in range(3)) == [0, 1, 2]
        assert "in sell" in str(raised.value.__cause__)

    def test_generators_give_results_before_the_last_is_ready(self, gate):
        calls = [delayed(abs)(-1), delayed(gate)("slow"), delayed(abs)(-2)]
        ordered = Parallel(return_as="generator", batch_size=1)(calls[:2])
        assert next(ordered) == 1
        gate.open()
        assert list(ordered) == ["slow"]
        (gate.folder / "open").unlink()
        unordered = Parallel(return_as="generator_unordered", batch_size=1)(calls[1:])
        assert next(unordered) == 2
        gate.open()
        assert list(unordered) == ["slow"]

    def test_one_generator_may_feed_another(self):
        squares = Parallel(return_as="generator")(delayed(work.square)(n) for n in range(200))
        assert Parallel()(delayed(abs)(-n) for n in squares) == [n * n for n in range(200)]

    def test_a_timeout_stops_the_running_calls(self, gate):
        results = Parallel(timeout=0.01, return_as="generator")(delayed(gate)(n) for n in range(9))
        wait_until(gate.arrivals)
        with pytest.raises(Exception, match=r"^$") as raised:
            next(results)
        assert raised.typename == "TimeoutError"
        wait_until(lambda: not any(map(is_alive, gate.arrivals().values())))

    def test_nested_calls_run_in_their_worker(self):
        def outer(depth):
            inner = Parallel(n_jobs=2)(delayed(outer)(depth - 1) for _ in range(2 * bool(depth)))
            return {os.getpid()}.union(*inner)

        assert {len(each) for each in Parallel()(delayed(outer)(3) for _ in range(6))} == {1}

    def test_calls_write_to_a_memmap_and_read_one(self, tmp_path):
        def copy(source, target, n):
            target[:] = source[n]

        np.save(tmp_path / "source.npy", np.arange(100_000))
        source = np.load(tmp_path / "source.npy", mmap_mode="r")
        target = np.memmap(tmp_path / "target", int, "w+", shape=(4, 2))
        Parallel()(delayed(copy)(source, target[n], n) for n in range(4))
        assert target.tolist() == [[n, n] for n in range(4)]

    @pytest.mark.parametrize("view", [np.transpose, np.flip, lambda a: np.asarray(a)[1:, ::-2]])
    def test_calls_write_to_any_view_of_a_memmap_beside_a_large_argument(self, tmp_path, view):
        def number(target, _):
            target[:] = np.arange(target.size).reshape(target.shape)

        target = np.memmap(tmp_path / "target", int, "w+", offset=8, shape=(3, 5))
        Parallel()([delayed(number)(view(target), bytes(9 << 20))])
        number(view(expected := np.zeros((3, 5), int)), None)
        assert target.tolist() == expected.tolist()

    def test_the_users_wish_for_threads_holds_but_not_a_librarys(self):
        seen = []
        Parallel(n_jobs=2, prefer="threads")(delayed(seen.append)(n) for n in range(5))
        assert sorted(seen) == list(range(5))
        in_a_library = compile("Parallel(prefer='threads')(calls)", np.__file__, "eval")
        pids = eval(in_a_library, {"Parallel": Parallel, "calls": [delayed(os.getpid)()]})
        assert pids != [os.getpid()]

    def test_a_large_list_is_the_same_blocks_for_all_calls(self, monkeypatch):
        blocks, store = [], large.store
        monkeypatch.setattr(large, "store", lambda data: blocks.append(store(data)) or blocks[-1])
        texts = [f"text {n}" for n in range(50_000)]
        picked = Parallel(batch_size=1)(delayed(list.__getitem__)(texts, n) for n in range(10))
        assert picked == texts[:10]
        assert (len(blocks), len(set(blocks))) == (9, 1)

    def test_a_large_array_is_stored_once_and_again_after_a_change(self, monkeypatch):
        stored, reduce_large = [], repeats.reduce_large

        def counting(value):
            stored.append(reduced := reduce_large(value))
            return reduced

        monkeypatch.setattr(repeats, "reduce_large", counting)
        array = np.zeros(300_000)
        for array[:] in (1, 1, 2):
            sums = Parallel(batch_size=1)(delayed(np.sum)(array) for _ in range(20))
            assert sums == [array.sum()] * 20
        assert sum(each is not None for each in stored) == 2


def test_libraries_have_one_thread_unless_more_are_asked_for(cluster):
    def threads():
        import threadpoolctl

        np.ones((2, 2)) @ np.ones((2, 2))
        return {each["num_threads"] for each in threadpoolctl.threadpool_info()}

    for asked, expected in [(None, 1), (2, 2), (None, 1)]:
        with joblib.parallel_config(cluster.joblib_backend(), inner_max_num_threads=asked):
            assert Parallel()(delayed(threads)() for _ in range(2)) == [{expected}] * 2


def test_a_grid_search_gives_the_same_scores_while_two_of_three_nodes_die(tmp_path, gate):
    from sklearn.datasets import make_classification
    from sklearn.model_selection import GridSearchCV
    from sklearn.tree import DecisionTreeClassifier

    class Tree(DecisionTreeClassifier):
        def fit(self, x, y):
            if self.max_depth >= 3:
                gate(f"depth-{self.max_depth}")
            return super().fit(x, y)

    x, y = make_classification(1000, 40, random_state=0)  # large enough to travel as blocks

    def search(n_jobs):
        grid = {"max_depth": range(1, 7), "max_features": [3, 9]}
        fitted = GridSearchCV(Tree(random_state=0), grid, n_jobs=n_jobs, cv=3).fit(x, y)
        return [fitted.cv_results_[f"split{n}_test_score"].tolist() for n in range(3)]

    with ProcessCluster(tmp_path) as nodes:
        nodes.start(3)
        survivor, other = (each for each in nodes.nodes if each is not nodes.coordinator())

        def kill_two():
            try:
                wait_until(lambda: len({p.suffix for p in gate.folder.glob("*.*")}) == 3)
                kill_at_once([nodes.coordinator(), other])
            finally:
                gate.open()

        with (
            peermr.connect(nodes.addresses) as cluster,
            joblib.parallel_config(backend=cluster.joblib_backend()),
        ):
            (killer := threading.Thread(target=kill_two)).start()
            scores = search(n_jobs=-1)
            killer.join()
        assert [each for each in nodes.nodes if each.running] == [survivor]
    assert scores == search(n_jobs=1)
    assert len(set(itertools.chain(*scores))) > 10
