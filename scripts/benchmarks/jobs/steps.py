import peermr


def visit(offset, line):
    user, page, _ = line.split("\t")
    yield user, page


def distinct_pages(user, pages):
    for page in dict.fromkeys(pages):
        yield page, 1


def total(key, counts):
    yield key, sum(counts)


def by_tens(page, users):
    yield users // 10 * 10, 1


STEPS = [
    peermr.Step(mapper=visit, reducer=distinct_pages),
    peermr.Step(combiner=total, reducer=total),
    peermr.Step(mapper=by_tens, reducer=total),
]
