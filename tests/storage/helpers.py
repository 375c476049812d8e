"""Short ways to claim an output, stage parts, and interrupt a store."""

from peermr.storage.output.claims import make_claim, open_output
from peermr_protocol.records.attempts import Attempt, Receipt, Tally, Verdict


def claim_output(output, job="job", *, overwrite=False, owned=False, sources=(), suffix=""):
    claim = make_claim(
        job, str(output), sources=sources, overwrite=overwrite, owned=owned, part_suffix=suffix
    )
    return open_output(claim)


def stage(store, name, data):
    with store.create_part(name) as writer:
        writer.write(data)
        return writer.finish(records=1)


def success(store, *contents):
    parts = tuple(stage(store, f"p{index}", data) for index, data in enumerate(contents))
    return Verdict("succeeded", parts)


def publish(output, job, *contents, **options):
    store = claim_output(output, job, **options)
    assert store.conclude(success(store, *contents)).state == "succeeded"
    return store


def receipt_for(part, finished_at=0.0):
    attempt = Attempt(part.name, "job", "reduce")
    return Receipt(attempt, "digest", part, Tally(), Tally(), 1.0, finished_at)


class Death(BaseException):
    """Stands for the process being killed."""


def die():
    raise Death


class Interrupted:
    """A store that calls `interruption` just before one of its operations."""

    def __init__(self, store, step, interruption, counted=None):
        self._store = store
        self._steps_left = step
        self._interruption = interruption
        self._counted = counted
        self.happened = False

    def __getattr__(self, name):
        if self._counted is None or name in self._counted:
            self._steps_left -= 1
            if self._steps_left == -1:
                self.happened = True
                self._interruption()
        return getattr(self._store, name)
