"""Stages for specs that tests write by hand."""

from peermr_protocol.records.spec import Stage, StageInput


def only_stage(maps, reducers):
    return (Stage(0, maps, reducers, (StageInput((0, maps), splits=(0, maps)),)),)
