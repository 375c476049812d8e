SORT_VALUES = True


def mapper(offset, line):
    user, page, seconds = line.split("\t")
    yield user, (int(seconds), page)


def reducer(user, visits):
    shortest = longest = next(visits)
    for visit in visits:
        longest = visit
    yield user, (shortest, longest)
