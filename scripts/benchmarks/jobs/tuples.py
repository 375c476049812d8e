def mapper(offset, line):
    user, page, seconds = line.split("\t")
    yield (page, int(user[-2:])), (1, int(seconds))


def reducer(key, pairs):
    visits = seconds = 0
    for more_visits, more_seconds in pairs:
        visits += more_visits
        seconds += more_seconds
    yield key, (visits, seconds)


combiner = reducer
