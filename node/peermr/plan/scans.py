"""The stage that scans some of a job's inputs before its maps begin. See formats/scans/."""

from collections.abc import Sequence

from msgspec.structs import replace

from peermr_protocol.records.spec import JobSpec, Split, Stage, StageInput

Splits = tuple[tuple[Split, ...], ...]  # for each task


def with_scans(
    splits: Splits, stages: Sequence[Stage], scans: Sequence[Split]
) -> tuple[Splits, tuple[Stage, ...]]:
    """Put a scan stage first, with a task for each of `scans`. Their splits follow the maps'."""
    if not scans:
        return splits, tuple(stages)

    def renumbered(given: StageInput) -> StageInput:
        return given if given.stage is None else replace(given, stage=given.stage + 1)

    own = StageInput((0, len(scans)), splits=(len(splits), len(splits) + len(scans)))
    later = (replace(stage, inputs=tuple(map(renumbered, stage.inputs))) for stage in stages)
    stage = Stage(0, len(scans), 0, (own,), "scan")
    return (*splits, *((scan,) for scan in scans)), (stage, *later)


def splits_and_scans(spec: JobSpec) -> tuple[Splits, list[Split]]:
    """A spec's splits for maps, and those for scans: the reverse of `with_scans`."""
    count = len(spec.splits) - (spec.stages[0].maps if spec.stages[0].kind == "scan" else 0)
    return spec.splits[:count], [scan for (scan,) in spec.splits[count:]]
