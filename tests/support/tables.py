"""For calling a benchmark, and reading its tables."""


def nothing(*_):
    pass


def column(rows, name):
    return [row[name] for row in rows]
