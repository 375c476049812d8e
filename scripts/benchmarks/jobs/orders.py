INPUT_FORMAT = OUTPUT_FORMAT = "csv"


def mapper(offset, row):
    if row["status"] != "cancelled":
        cents = int(row["quantity"]) * int(row["cents"])
        yield row["customer"], {"date": row["date"], "product": row["product"], "cents": cents}


def reducer(customer, orders):
    orders = list(orders)
    largest = max(orders, key=lambda order: order["cents"])
    spent = sum(order["cents"] for order in orders)
    yield None, {"customer": customer, "orders": len(orders), "spent": spent, **largest}
