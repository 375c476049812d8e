"""Fitting a job's files to a cluster: what all nodes see need not travel. Secrets are sealed."""

import dataclasses
import io
import os
from collections.abc import Sequence
from contextlib import ExitStack

from msgspec.structs import replace

from peermr.client.cluster.waiting import LiveNodes, in_thread
from peermr.client.planning import PlannedJob
from peermr.errors import NodeError, Refused
from peermr.job.environment import seal
from peermr.job.travel.packing import add_packages, packages_left_behind
from peermr.storage.folders import pin_folder
from peermr.storage.input.sources import open_source, pin
from peermr.storage.sealed_files import KEY_VARIABLE, new_key, seal_file
from peermr.storage.temporary import TemporaryPlace
from peermr_protocol.records.spec import Folder, JobSpec, Source


async def fit_to_nodes(
    plan: PlannedJob, nodes: LiveNodes | None, token: str, keep: ExitStack
) -> PlannedJob:
    """The plan as a cluster may store it. With no `nodes`, they are the client's own, and see all.

    The temporary files that it names last until `keep` is closed.
    """
    spec, code, environment = plan.draft, plan.draft.code, plan.environment
    unseen: set[Folder | Source] = set()
    if nodes is not None:
        packages = {name: pin_folder(path) for name, path in packages_left_behind(code).items()}
        folders = [*packages.values(), *filter(None, [code.folder])]
        large = (code.large_files[name] for name in code.sealed if name in code.large_files)
        unseen = await unseen_by(nodes, folders, [spec.sources[index] for index in large])
        if code.folder in unseen:
            spec = replace(spec, code=replace(code, folder=None))
        if names := [name for name, folder in packages.items() if folder in unseen]:
            spec = await in_thread(_with_packages, spec, names)
    if code.sealed:
        environment = {**environment, KEY_VARIABLE: new_key()}
        spec = await in_thread(_with_files_sealed, spec, unseen, environment[KEY_VARIABLE], keep)
    spec = replace(spec, sealed_env=seal(environment, token, spec.id))
    return dataclasses.replace(plan, draft=spec)


async def unseen_by(
    nodes: LiveNodes, folders: Sequence[Folder], sources: Sequence[Source]
) -> set[Folder | Source]:
    asked: list[Folder | Source] = [*folders, *sources]
    if not asked:
        return set()
    views = await nodes.ask_all(lambda node: nodes.remote.sees_files(node, folders, sources))
    return {
        each for view in views.values() for each, sees in zip(asked, view, strict=True) if not sees
    }


def _with_packages(spec: JobSpec, names: list[str]) -> JobSpec:
    code, large = add_packages(spec.code, names)
    indices = {name: len(spec.sources) + number for number, name in enumerate(large)}
    return replace(
        spec,
        code=replace(code, large_files=code.large_files | indices),
        sources=(*spec.sources, *(pin(str(path)) for path in large.values())),
    )


def _with_files_sealed(
    spec: JobSpec, unseen: set[Folder | Source], key: str, keep: ExitStack
) -> JobSpec:
    """The spec with its secret files encrypted, but for the large ones that all nodes see."""
    code = spec.code
    files, sources, sealed = dict(code.files), list(spec.sources), []
    for name in code.sealed:
        if name in files:
            seal_file(io.BytesIO(files[name]), target := io.BytesIO(), key)
            files[name] = target.getvalue()
        elif sources[index := code.large_files[name]] in unseen:
            sources[index] = _sealed_copy(sources[index], key, keep)
        else:
            continue
        sealed.append(name)
    code = replace(code, files=files, sealed=tuple(sealed))
    return replace(spec, code=code, sources=tuple(sources))


def _sealed_copy(source: Source, key: str, keep: ExitStack) -> Source:
    path = (place := TemporaryPlace()).path
    keep.callback(lambda: place.remove())  # it would go with the last reference to it
    try:
        with open_source(source) as file, open(path, "wb") as copy:
            seal_file(file, copy, key)
    except (NodeError, OSError) as error:
        folder = os.path.dirname(path)
        raise Refused(
            f"cannot put an encrypted copy of {source.path} in {folder}: {error}"
        ) from None
    return replace(pin(path), spooled=True)
