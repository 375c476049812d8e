"""The sort: everything between the pairs that a mapper yields and the groups that a reducer gets.

This is its whole interface. Nothing outside imports the modules behind it. Those handle
files and memory budgets, and leave each loop over pairs to `peermr.core`.

    Collector      takes the pairs that user code yields. There are four kinds:
      Batcher        hands them to a `Sink` in batches, in the order yielded
      MapSorter      combines, partitions and sorts one map's pairs
      MemorySorter   holds them, and gives them back sorted
      DiskSorter     sorts any number of them inside one task, and gives a Merge
    MapRange       the output file that the MapSorters of neighbouring maps share
    Region         what one run of a map's output holds for one reducer: see `find_regions`
                   (a map may also attach other bytes for reducers: see `Merge.attachments`,
                   and send tables in pieces: see `Merge.pieces`)
    Merge          merges regions, and feeds them to a reducer
"""

from peermr.core.keys import plain_key
from peermr.core.pairs import NeedsAwaiting, as_pair, yields_of
from peermr.core.rules import CorruptData
from peermr.core.sorting import encode_key
from peermr.engine.sort.collector import Batcher, Collector, Sink
from peermr.engine.sort.map_range import MapRange
from peermr.engine.sort.merge import Merge
from peermr.engine.sort.spill import DiskSorter, MapSorter, MemorySorter
from peermr.formats.runs import Region, RegionLost, find_regions

__all__ = [
    "Batcher",
    "Collector",
    "CorruptData",
    "DiskSorter",
    "MapRange",
    "MapSorter",
    "MemorySorter",
    "Merge",
    "NeedsAwaiting",
    "Region",
    "RegionLost",
    "Sink",
    "as_pair",
    "encode_key",
    "find_regions",
    "plain_key",
    "yields_of",
]
