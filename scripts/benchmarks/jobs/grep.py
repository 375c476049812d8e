def mapper(offset, line):
    if "xyz" in line:
        yield None, line
