"""PageRank as datasets, one for each iteration. It reads what pagerank.py reads.

python examples/pagerank_dataset.py examples/data/graph.txt --iterations 10
"""

import argparse
from functools import partial
from operator import add, itemgetter

import peermr

DAMPING = 0.85


def read_links(line):
    vertex, *targets = map(int, line.split())
    yield vertex, targets
    yield from ((target, []) for target in targets)  # it may have no line of its own


def merge_links(vertex, pairs):
    yield {"vertex": vertex, "targets": [target for _, targets in pairs for target in targets]}


def spread(row):
    yield {"vertex": row["vertex"], "share": 0.0}
    for target in row["targets"]:
        yield {"vertex": target, "share": DAMPING * row["rank"] / len(row["targets"])}


def with_rank(base, row):
    return {"vertex": row["vertex"], "rank": base + row.get("share", 0.0)}


def pagerank(cluster, path, iterations):
    links = cluster.read(path).filter(str.strip).flat_map(read_links)
    graph = links.group_by(itemgetter(0)).map_groups(merge_links).cache()
    if not (vertices := graph.count()):
        return graph
    ranks = graph.map(partial(with_rank, 1 / vertices))
    for _ in range(iterations):
        shares = graph.join(ranks, on="vertex").flat_map(spread)
        sums = shares.group_by("vertex").aggregate(share=("share", "sum")).cache()
        # What did not follow a link, for damping or for lack of one, goes to all alike.
        rest = 1 - sums.map(itemgetter("share")).reduce(add)
        ranks = sums.map(partial(with_rank, rest / vertices))
    return ranks


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("graph")
    parser.add_argument("--iterations", type=int, default=10)
    parser.add_argument("--cluster", help="a node's address; by default, a cluster of its own")
    arguments = parser.parse_args()
    with peermr.connect(arguments.cluster) as cluster:
        for row in pagerank(cluster, arguments.graph, arguments.iterations):
            print(row["vertex"], row["rank"], sep="\t")
