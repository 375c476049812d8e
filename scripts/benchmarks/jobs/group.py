from statistics import median


def mapper(offset, line):
    user, _, seconds = line.split("\t")
    yield user, int(seconds)


def reducer(user, durations):
    durations = list(durations)
    yield user, f"{len(durations)} {median(durations):.1f}"
