"""Cluster made-up points with k-means. The points are sent once, and each round is a few calls.

python examples/kmeans.py --points 20000
"""

import argparse
from functools import partial

import numpy as np

import peermr

TRUE_CENTRES = [(-6, 0), (0, 6), (6, 0)]
SLICES = 16


def sums_by_centre(shared, centres, part):
    """For one slice of the points: the sum and the number of those nearest to each centre."""
    points = np.array_split(shared.value, SLICES)[part]
    nearest = ((centres**2).sum(axis=1) - 2 * points @ centres.T).argmin(axis=1)
    belongs = np.eye(len(centres))[nearest]
    return belongs.T @ points, belongs.sum(axis=0)


def kmeans(cluster, points, centres):
    shared = cluster.share(points)
    while True:
        parts = cluster.imap(partial(sums_by_centre, shared, centres), range(SLICES))
        sums, counts = (sum(each) for each in zip(*parts, strict=True))
        moved = np.where(counts[:, None] > 0, sums / np.maximum(counts, 1)[:, None], centres)
        if np.allclose(moved, centres):
            return moved
        centres = moved


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--points", type=int, default=1_000_000)
    parser.add_argument("--cluster", help="a node's address; by default, a cluster of its own")
    arguments = parser.parse_args()
    generator = np.random.default_rng(0)
    points = generator.normal(generator.choice(TRUE_CENTRES, arguments.points))
    with peermr.connect(arguments.cluster) as cluster:
        for x, y in sorted(
            kmeans(cluster, points, centres=np.array([(-1, 0), (0, 1), (1, 0)])).tolist()
        ):
            print(f"{x:.2f}\t{y:.2f}")
