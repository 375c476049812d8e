"""Add to each order its customer's columns: join.py as a dataset.

python examples/join_dataset.py examples/data/customers.csv examples/data/orders.csv joined.csv
"""

import argparse

import peermr

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    for name in ("customers", "orders", "output"):
        parser.add_argument(name)
    parser.add_argument("--cluster", help="a node's address; by default, a cluster of its own")
    arguments = parser.parse_args()
    with peermr.connect(arguments.cluster) as cluster:
        customers, orders = cluster.read(arguments.customers), cluster.read(arguments.orders)
        customers.join(orders, on="customer_id").write(arguments.output)
