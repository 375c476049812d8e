"""Label each vertex with the smallest one that it is connected to, ignoring direction.

python examples/components.py examples/data/graph.txt
"""

import argparse

import peermr

# A line of input is a vertex and its neighbours. Between jobs, a pair is
# (vertex, (label, neighbours)). Each job carries labels one edge further.


def read_edges(offset, line):
    if line.strip():
        vertex, *neighbours = map(int, line.split())
        yield vertex, neighbours
        for neighbour in neighbours:
            yield neighbour, [vertex]


def start(vertex, lists):
    yield vertex, (vertex, sorted(set().union(*lists)))


def offer(vertex, state):
    label, neighbours = state
    yield vertex, state
    for neighbour in neighbours:
        yield neighbour, (label, None)


def take_smallest(vertex, offers):
    smallest = vertex
    for label, neighbours in offers:
        smallest = min(smallest, label)
        if neighbours is not None:
            own_label, own_neighbours = label, neighbours
    if smallest < own_label:
        peermr.count("changed")
    yield vertex, (smallest, own_neighbours)


def components(cluster, path):
    graph = cluster.run(peermr.Job(mapper=read_edges, reducer=start), path)
    while True:
        graph = cluster.run(peermr.Job(mapper=offer, reducer=take_smallest), graph)
        if "changed" not in graph.counters:
            break
    for vertex, (label, _neighbours) in graph:
        yield vertex, label


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("graph")
    parser.add_argument("--cluster", help="a node's address; by default, a cluster of its own")
    arguments = parser.parse_args()
    with peermr.connect(arguments.cluster) as cluster:
        for vertex, label in components(cluster, arguments.graph):
            print(vertex, label, sep="\t")
