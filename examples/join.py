"""Add to each order its customer's columns: a reduce-side join of two CSV files.

peermr run examples/join.py --input customers=examples/data/customers.csv --input orders=examples/data/orders.csv
"""  # noqa: E501

import peermr

INPUT_FORMAT = OUTPUT_FORMAT = "csv"
SIDES = ("customers", "orders")


def SORT_VALUES(value):
    """The customer comes first, so that any number of orders can stream past."""
    side, _row = value
    return SIDES.index(side)


def mapper(offset, row):
    side = peermr.task().input_name
    if side not in SIDES:
        raise ValueError("name the inputs: --input customers=PATH --input orders=PATH")
    yield row["customer_id"], (side, row)


def reducer(customer_id, values):
    customer = None
    for side, row in values:
        if side == "customers":
            if customer is not None:
                raise ValueError(f"two customers have the id {customer_id}")
            customer = row
        elif customer is None:
            peermr.count("orders with no customer")
        else:
            yield None, customer | row
