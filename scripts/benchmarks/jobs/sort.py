TOTAL_ORDER = True


def mapper(offset, line):
    key, _, rest = line.partition("\t")
    yield key, rest


def reducer(key, rests):
    for rest in rests:
        yield key, rest
