"""The way in to an output: check its name, claim it, and open the right kind of store."""

import contextlib
import os
import posixpath
import stat
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial

from msgspec.structs import replace

from peermr.errors import NodeError, Refused
from peermr.storage import urls
from peermr.storage.files import describe_error
from peermr.storage.outages import brief_patience, first_contact
from peermr.storage.output import sharing
from peermr.storage.output.commit import OutputStore
from peermr.storage.output.folder import FolderOutput
from peermr.storage.output.holders import LocalHolders, is_abandoned
from peermr.storage.output.local_disk import LocalDisk
from peermr.storage.output.store import Store
from peermr.storage.owners import this_host, this_process
from peermr_protocol.records.spec import CONTROL_FOLDER, Claim, Source


def make_claim(
    job_id: str,
    output: str,
    *,
    sources: Sequence[Source],
    overwrite: bool,
    owned: bool,
    part_suffix: str,
    job_states: Mapping[str, str] | None = None,
    is_temporary: bool = False,
) -> Claim:
    """Win the right to write an output. With `owned`, the job ends when this process does.

    `job_states` are those that the cluster knows. After StoreUnavailable, call it again.
    """
    output = _resolve(output)
    if not urls.is_url(output):
        _refuse_inputs_within(output, sources)
    owner = this_process() if owned else None
    draft = Claim(job_id, output, 0, this_host(), owner=owner, part_suffix=part_suffix)
    draft = replace(draft, is_temporary=is_temporary)
    check = partial(is_abandoned, LocalHolders(), job_states or {})

    def acquire(control: str) -> Claim:
        if not urls.is_url(output):
            sharing.refuse_other_users_output(output, control)
        with first_contact():
            store = open_output(replace(draft, control=control))
            return store.acquire(overwrite=overwrite, is_abandoned=check)

    control = _control_folder(output)
    try:
        return acquire(control)
    except Refused:
        if _control_folder(output) == control:
            raise
    return acquire(_control_folder(output))  # another user made that folder in the same instant


def _control_folder(output: str) -> str:
    return CONTROL_FOLDER if urls.is_url(output) else sharing.choose_control_folder(output)


def open_output(claim: Claim) -> OutputStore:
    if urls.is_url(claim.output):
        from peermr.storage.output.bucket import Bucket
        from peermr.storage.output.s3 import S3Output

        return S3Output(Bucket(), claim)
    return FolderOutput(LocalDisk(syncs=not claim.is_temporary), claim)


def sees_claim(claim: Claim) -> bool:
    """Whether this machine sees the claim. False if its store does not answer."""
    with contextlib.suppress(NodeError), brief_patience():
        open_output(claim).check_claim()
        return True
    return False


def shows_output(claim: Claim) -> bool:
    """False while a mount's cache hides from this machine what a job has published."""
    with contextlib.suppress(NodeError):
        return urls.is_url(claim.output) or FolderOutput(LocalDisk(), claim).shows_its_end()
    return True


def resolve_place(place: str) -> str:
    """An output or a folder of outputs, spelled as claims spell it."""
    return posixpath.dirname(_resolve(f"{place}/output")) if urls.is_url(place) else _resolve(place)


def discard_kept_parts(
    place: str, is_over: Callable[[Claim], bool] | None = None
) -> Iterator[tuple[str, int]]:
    """Remove what is kept for the outputs that lie in a place. Gives each with the size of that.

    `is_over` is asked of each job that has no decision. If it says no, that output is left alone.
    """
    store: Store = LocalDisk()
    if urls.is_url(place):
        from peermr.storage.output.bucket import Bucket

        store, controls = Bucket(), [CONTROL_FOLDER]
    else:
        controls = sharing.usable_control_folders(place)
    try:
        with first_contact():
            names = sorted({name for each in controls for name in store.names(f"{place}/{each}")})
    except OSError as error:
        raise Refused(f"cannot read {place}: {describe_error(error)}") from error
    is_bucket = urls.is_url(place) and place.count("/") == 2
    for output in [place] * (not is_bucket) + [posixpath.join(place, name) for name in names]:
        unclaimed = open_output(
            Claim("none", output, 0, this_host(), control=_control_folder(output))
        )
        size = unclaimed.clean(is_over or LocalHolders().is_given_up)
        if size is not None:
            yield output, size


def _resolve(output: str) -> str:
    """The one spelling under which all jobs claim this output."""
    output = urls.without_file_scheme(output)
    if urls.is_url(output):
        urls.refuse_credentials(output)
        scheme, _, path = output.partition("://")
        if scheme not in urls.S3_SCHEMES:
            raise Refused(f"output {output}: {scheme} URLs are inputs only; use a folder or s3://")
        names = [name for name in path.split("/") if name]
        if len(names) < 2:
            raise Refused(f"output {output} must name a folder inside a bucket")
        resolved = "s3://" + "/".join(names)
    elif not output:
        raise Refused("the output's name is empty")
    else:
        resolved = os.path.realpath(os.path.expanduser(output))
    if any(map(sharing.is_control_folder, resolved.split("/")[-3:])):
        raise Refused(f"output {output}: peermr keeps its own files in {CONTROL_FOLDER}")
    return resolved


def _refuse_inputs_within(output: str, sources: Sequence[Source]) -> None:
    if not os.path.exists(output):
        return
    own = os.stat(output)
    checked: set[str] = set()
    for source in sources:
        if urls.is_url(source.path):
            continue
        # Replacing the output would take away a link on the way to the input, or its target.
        paths = [source.path]
        while paths:
            if (path := paths.pop()) in checked:
                continue
            checked.add(path)
            try:
                is_link = stat.S_ISLNK((status := os.lstat(path)).st_mode)
                status = os.stat(path) if is_link else status
            except OSError:
                continue
            if os.path.samestat(status, own):
                raise Refused(f"output {output} is or holds the job's own input {source.path}")
            paths.append(os.path.dirname(path))
            if is_link:
                paths.append(os.path.realpath(path))
