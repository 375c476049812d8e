"""PageRank, one job for each iteration. A line of input is a vertex and those it links to.

python examples/pagerank.py examples/data/graph.txt --iterations 10
"""

import argparse

import peermr

DAMPING = 0.85

# Between jobs, a pair is (vertex, (rank, targets)). Ranks are scaled to a mean of 1 until the end.


def read_links(offset, line):
    if line.strip():
        vertex, *targets = map(int, line.split())
        yield vertex, targets
        for target in targets:
            yield target, ()  # it may have no line of its own


def start(vertex, link_lists):
    peermr.count("vertices")
    yield with_rank(vertex, 1.0, [target for links in link_lists for target in links])


def with_rank(vertex, rank, targets):
    peermr.count("dangling rank", 0 if targets else rank)
    return vertex, (rank, targets)


def spread(vertex, state):
    rank, targets = state
    yield vertex, (0.0, targets)
    for target in targets:
        yield target, (rank / len(targets), ())


def gather(vertex, shares):
    rank, targets = float(peermr.task().params["dangling share"]), []
    for share, links in shares:
        rank += share
        targets += links
    yield with_rank(vertex, 1 - DAMPING + DAMPING * rank, targets)


def pagerank(cluster, path, iterations):
    graph = cluster.run(peermr.Job(mapper=read_links, reducer=start), path)
    vertices = graph.counters.get("vertices", 0)
    for _ in range(iterations if vertices else 0):
        # A vertex that links to nothing gives its rank to all.
        params = {"dangling share": graph.counters["dangling rank"] / vertices}
        graph = cluster.run(peermr.Job(mapper=spread, reducer=gather), graph, params=params)
    for vertex, (rank, _targets) in graph:
        yield vertex, rank / vertices


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("graph")
    parser.add_argument("--iterations", type=int, default=10)
    parser.add_argument("--cluster", help="a node's address; by default, a cluster of its own")
    arguments = parser.parse_args()
    with peermr.connect(arguments.cluster) as cluster:
        for vertex, rank in pagerank(cluster, arguments.graph, arguments.iterations):
            print(vertex, rank, sep="\t")
