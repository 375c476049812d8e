"""The executor, `imap` and the joblib back end, beside what they stand in for."""

from textwrap import dedent

from scripts.benchmarks.wide.rivals import timing
from scripts.benchmarks.wide.row import Row

CLUSTER = "import peermr\ncluster = peermr.connect()\n"
FUNCTIONS = """
import time

OFFSETS = {"even": 0, "odd": 1}

def light(n):
    return n * n

def with_a_global(n):
    return n + OFFSETS["odd" if n % 2 else "even"]

def of_a_row(row):
    return {"id": row["id"], "words": len(row["text"].split())}

def uneven(n):
    time.sleep(0.2 if 500 <= n < 512 else 0)
    return n
"""


def executor_row(name: str, size: int, body: str, rounds: str = "1") -> Row:
    def program(opening: str) -> str:
        warm = f"{FUNCTIONS}\n{opening}\nlist(executor.map(time.sleep, [0.05] * 16))"
        timed = timing(body, warm).replace("timed()", f"timed({rounds})")
        return f"{timed}\nwrite_lines(results)"

    pool = "from concurrent.futures import ProcessPoolExecutor\nexecutor = ProcessPoolExecutor()"
    ours = program(f"{CLUSTER}executor = cluster.executor()")
    return Row(name, (size,), ours, {"ProcessPoolExecutor": program(pool)}, is_warm=True)


def imap_row(name: str, size: int, function: str, items: str) -> Row:
    def program(opening: str, imap: str, more: str = "") -> str:
        warm = f"{FUNCTIONS}\n{opening}\nlist({imap}(time.sleep, [0.05] * 16))"
        body = f"results = list({imap}({function}, {items}{more}))"
        return f"{timing(body, warm)}\nwrite_lines(results)"

    pool = "from multiprocessing import Pool\npool = Pool()"
    instead = {f"Pool.imap, {n} a chunk": program(pool, "pool.imap", f", {n}") for n in (100, 2000)}
    return Row(name, (size,), program(CLUSTER, "cluster.imap"), instead, is_warm=True)


KMEANS = """
import numpy as np

ROUNDS, SLICES = 5, 8
points = np.random.default_rng(0).random((SIZE, 25))

def sums_by_centre(points, centres, part):
    points = np.array_split(points, SLICES)[part]
    nearest = ((centres**2).sum(axis=1) - 2 * points @ centres.T).argmin(axis=1)
    belongs = np.eye(len(centres))[nearest]
    return belongs.T @ points, belongs.sum(axis=0)

def moved(centres):
    sums, counts = (sum(each) for each in zip(*one_round(centres)))
    return sums / counts[:, None]
{opening}
centres = moved(points[:8])
with timed(ROUNDS):
    for _ in range(ROUNDS):
        centres = moved(centres)
write_lines(centres.round(6).tolist())
"""
BY_CALLS = """
shared, executor = cluster.share(points), cluster.executor()

def of_shared(centres, part):
    return sums_by_centre(shared.value, centres, part)

def one_round(centres):
    return executor.map(of_shared, [centres] * SLICES, range(SLICES))
"""
BY_JOBLIB = """
import joblib

parallel = joblib.Parallel(n_jobs=-1, backend={backend}).__enter__()

def one_round(centres):
    return parallel(joblib.delayed(sums_by_centre)(points, centres, n) for n in range(SLICES))
"""
LOKY = {"joblib": KMEANS.format(opening=BY_JOBLIB.format(backend="'loky'"))}
ON_JOBLIB = CLUSTER + BY_JOBLIB.format(backend="cluster.joblib_backend()")
SEARCH = dedent("""
    import joblib
    from sklearn.datasets import load_digits
    from sklearn.model_selection import GridSearchCV
    from sklearn.tree import DecisionTreeClassifier

    grid = {{"max_depth": range(1, SIZE + 1), "max_features": [8, 16, 32]}}
    search = GridSearchCV(DecisionTreeClassifier(random_state=0), grid, n_jobs=-1)
    with joblib.parallel_config(backend={backend}):
        search.fit(*load_digits(return_X_y=True))
    write_lines(search.cv_results_["mean_test_score"])
    """)
SUBMITS = "results = [each.result() for each in [executor.submit({}, n) for n in range(SIZE)]]"

ROWS = [
    executor_row("calls: light submits", 50_000, SUBMITS.format("light")),
    executor_row("calls: submits with a global", 50_000, SUBMITS.format("with_a_global")),
    executor_row(
        "calls: one there and back",
        1_000,
        "results = [executor.submit(light, n).result() for n in range(SIZE)]",
        rounds="SIZE",
    ),
    executor_row("calls: 12 slow neighbours, submit", 1_000, SUBMITS.format("uneven")),
    executor_row(
        "calls: 12 slow neighbours, map", 1_000, "results = list(executor.map(uneven, range(SIZE)))"
    ),
    imap_row("calls: imap of numbers", 2_000_000, "light", "range(SIZE)"),
    imap_row(
        "calls: imap of dicts",
        300_000,
        "of_a_row",
        "({'id': n, 'text': f'to be or not {n}'} for n in range(SIZE))",
    ),
    Row(
        "calls: a round of k-means, shared",
        (1_000_000,),
        KMEANS.format(opening=CLUSTER + BY_CALLS),
        LOKY,
        is_warm=True,
    ),
    Row(
        "calls: a round of k-means, joblib",
        (1_000_000,),
        KMEANS.format(opening=ON_JOBLIB),
        LOKY,
        is_warm=True,
    ),
    Row(
        "calls: a grid search",
        (12,),
        CLUSTER + SEARCH.format(backend="cluster.joblib_backend()"),
        {"joblib": SEARCH.format(backend="'loky'")},
    ),
]
