"""Short ways to read a file as the commands do."""

from longloom.data_shards.sources.files import File
from longloom.data_shards.sources.ledger import Ledger
from longloom.data_shards.sources.parallel.sides import read_sides
from longloom.data_shards.sources.parallel.tables import pair_format
from longloom.data_shards.sources.reading import Reading


def lines_of(path, encoding=None):
    return File(path, Reading(encoding=encoding)).lines()


def sides_of(path, role, **options):
    file = File(path, Reading(**options))
    return read_sides(file, pair_format(file), role, Ledger())
