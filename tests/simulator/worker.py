"""One life of a machine's attempts: fake tasks and fetches, and the real surveys and commits."""

import hashlib
from collections import deque
from contextlib import suppress
from dataclasses import dataclass, field

from msgspec.structs import replace

from peermr.engine.sort.map_range import HOLD_SECONDS
from peermr.engine.task_inputs import is_sample
from peermr.errors import BlockUnavailable, NodeError
from peermr.net.remote import SLOW_REQUEST_SECONDS
from peermr.storage.store_errors import StoreError
from peermr_protocol import events
from peermr_protocol.records.attempts import Failure, FinishedMap, MapOutput, Part, Receipt, Tally
from peermr_protocol.records.bulk import bulk_blocks
from peermr_protocol.records.spec import BLOCK_BYTES
from tests.simulator.clock import Process, sleep
from tests.simulator.jobs import SCAN, blocks_of, content_of

CORRUPT = b"corrupt"
HANG_SECONDS = 1e6
COPIES_AT_ONCE = 2

_BLAME = {"raise": "raised", "die": "died", "bad input": "input", "store": "store"}


@dataclass(eq=False)
class Slot:
    """A task, or a range of maps."""

    unreported: list  # the attempts that the node has no result of
    waiting: list  # the orders that have not begun
    current: object = None  # the attempt that was begun last
    finished: list = field(default_factory=list)  # maps whose output is yet to be delivered
    thread: object = None
    copy: object = None  # the receipt of what the last map has left to be kept
    is_alone: bool = False


class SimulatedWorker:
    def __init__(self, machine):
        self._machine = machine
        self._world = machine.world
        self._node_process = machine.process
        self.process = Process(machine.world.clock)  # goes on when only the node is stopped
        self._slots = []
        self.regions = {}  # by the reduce's attempt id, then the map's
        self._threads = {}  # by attempt id: its job, and the threads that a drop ends
        self._copying = set()
        self._wanted = deque()  # the blocks to copy, each with its holders
        self._copiers = 0
        self._has_code = set()  # the jobs whose bulk has been read

    @property
    def running(self):
        """By id, the attempt that each busy slot has begun last."""
        return {slot.current.id: slot.current for slot in self._slots}

    @property
    def runs_one_alone(self):
        return any(slot.is_alone for slot in self._slots)

    def start(self, start):
        attempt = start.order.attempt
        if attempt.takes_slot:
            attempts = [order.attempt for order in (start.order, *start.then)]
            self._slots.append(slot := Slot(attempts, list(start.then), attempt))
            slot.is_alone = start.order.is_alone
            self._world.referee.on_start(self._machine, attempt)
            slot.thread = self.process.spawn(self._run_in_slot, slot, start)
        else:  # in a thread of the node's, which nothing can stop
            self._node_process.spawn(self._use_store, start)

    def cut(self, attempt):
        for slot in self._slots:
            if slot.unreported[0] == attempt:
                returned, slot.waiting = [order.attempt for order in slot.waiting], []
                self._give_back(slot, returned)

    def fetch(self, fetch):
        self._world.fetches.append(fetch)
        self._spawn(self._node_process, fetch.attempt, self._fetch, fetch)

    def copy(self, blocks):
        self._wanted.extend(item for item in blocks.items() if item[0] not in self._copying)
        self._copying.update(blocks)
        while self._copiers < COPIES_AT_ONCE:
            self._copiers += 1
            self._node_process.spawn(self._copy)

    def give(self, address, blocks):
        self._node_process.spawn(self._give, address, blocks)

    def drop(self, attempt):
        self._stop(attempt.id)
        self._empty_slots(attempt.__eq__)
        self._machine.folder.outputs.pop(attempt.id, None)

    def end_job(self, job):
        for id in [id for id, (owner, _) in self._threads.items() if owner == job]:
            self._stop(id)
        self._empty_slots(lambda attempt: attempt.job == job)

    def _empty_slots(self, is_meant):
        for slot in [slot for slot in self._slots if is_meant(slot.unreported[0])]:
            self._slots.remove(slot)
            slot.thread.cancel()

    def _spawn(self, process, attempt, action, effect):
        _, threads = self._threads.setdefault(attempt.id, (attempt.job, []))
        threads.append(process.spawn(action, effect))

    def _stop(self, id):
        for thread in self._threads.pop(id, (None, []))[1]:
            thread.cancel()
        self.regions.pop(id, None)

    def _use_store(self, start):
        ended = events.AttemptEnded(start.order.attempt.id, self._run(start))
        self._node_process.after(0.0, self._machine.feed, ended)

    def _run_in_slot(self, slot, start):
        while True:
            result = self._run(start)
            if isinstance(result, tuple):
                result, slot.copy = result
            if isinstance(result, FinishedMap):
                slot.finished.append(result)
                self.process.after(HOLD_SECONDS, self._deliver_if_stuck, slot, start.spec, result)
            is_alone = start.spec.task_timeout_seconds or start.order.key
            if is_alone or isinstance(result, Failure) or not slot.waiting:
                if isinstance(result, Failure) and result.blame == "died":
                    slot.finished.clear()
                self._deliver(slot, start.spec)
            if not isinstance(result, FinishedMap):
                self._node_process.after(0.0, self._report, slot, slot.current, result)
            if isinstance(result, Failure) or not slot.waiting:
                return
            start = replace(start, order=slot.waiting.pop(0))
            slot.current = start.order.attempt
            self._world.referee.on_start(self._machine, slot.current)

    def _deliver_if_stuck(self, slot, spec, last):
        # The thread that does this may be held up, so the protocol must do without it too.
        if slot in self._slots and slot.finished[-1:] == [last] and last.attempt.index % 4:
            self._deliver(slot, spec)

    def _deliver(self, slot, spec):
        if slot.finished:
            (first, *then), slot.finished = slot.finished, []
            size = self._world.jobs[spec.id].plan.region_bytes * (1 + len(then))
            heat = (size,) * spec.stages[first.attempt.stage].reducers
            fields = first.attempt, first.digest, first.tally, first.seconds
            output = MapOutput(*fields, self._machine.wall_time, heat, then=tuple(then))
            if (copy := slot.copy) and copy.attempt == first.attempt and copy.blocks:
                output = replace(output, copy=copy)
            content = " ".join(each.digest for each in output.maps).encode()
            self._machine.folder.outputs[first.attempt.id] = output, content
            self._node_process.after(0.0, self._report, slot, first.attempt, output)

    def _give_back(self, slot, attempts):
        if attempts:
            slot.unreported = [each for each in slot.unreported if each not in attempts]
            self._machine.feed(events.MapsReturned(tuple(each.id for each in attempts)))

    def _report(self, slot, attempt, result):
        if slot not in self._slots:
            return
        has_died = isinstance(result, Failure) and result.blame == "died"
        if slot.unreported[0] != attempt and not has_died:
            # A node that was paused wakes to its events in any order, but a channel keeps theirs.
            self._node_process.after(0.001, self._report, slot, attempt, result)
            return
        self._give_back(slot, slot.unreported[: slot.unreported.index(attempt)])
        del slot.unreported[: len(result.maps) if isinstance(result, MapOutput) else 1]
        if isinstance(result, Failure) or not slot.unreported:
            self._slots.remove(slot)
        if isinstance(staged := getattr(result, "copy", result), Receipt):
            self._machine.add_blocks(staged.part.blocks)
        self._machine.feed(events.AttemptEnded(attempt.id, result))

    def _run(self, start):
        attempt = start.order.attempt
        store = self._world.open_output(start.spec.claim)
        try:
            if start.spec.claim_visible and not self._machine.sees_shared_disk:
                raise NodeError("cannot see the claim")
            if attempt.kind == "survey":
                result = store.survey(decision_only=start.order.decision_only)
            elif attempt.kind == "commit":
                result = store.conclude(start.order.verdict)
                self._world.referee.on_verdict(attempt.job, result, self._machine)
            else:
                result = self._run_task(start, store if start.spec.claim_visible else None)
        except StoreError as error:
            result = error.failure(attempt.task)
        except NodeError as error:
            result = Failure("node", str(error), task=attempt.task)
        except BlockUnavailable as error:
            result = Failure("block", str(error), task=attempt.task)
        return result

    def _run_task(self, start, store):
        machine, order, attempt = self._machine, start.order, start.order.attempt
        job = self._world.jobs[attempt.job]
        began_at = machine.wall_time
        if job.plan.task_timeout_seconds:  # which also counts the waits for disks and blocks
            job.mishaps[attempt.task] += 1
        machine.await_disk()
        if attempt.job not in self._has_code:
            self._borrow(bulk_blocks(start.spec), ())
            self._has_code.add(attempt.job)
        if store:
            store.check()
        # Other samples make a worker partition a kept output again, which is as good as a new run.
        stage, regions = job.stages[attempt.stage], []
        samples = str([p.part.sha256 for p in order.pieces if is_sample(start.spec, stage, p)])
        if order.kept and order.kept.partitioning == samples and self._can_read(store, order):
            return FinishedMap(attempt, order.kept.digest, order.kept.tally, 0.0)
        inputs = self._read_inputs(start, store) if attempt.kind == "map" else ()
        for location in start.locations:
            regions += self._read_region(attempt, location).split()
            if regions[-1] == CORRUPT:
                job.mishaps[attempt.task] += 1
                return Failure(
                    "region", "bad checksum", task=attempt.task, map_index=location.index
                )
        if failure := self._spend_time(job, attempt):
            return failure
        machine.await_disk()
        if machine.is_full:
            raise NodeError("No space left on device")

        content, tally = job.compute(order, inputs, regions)
        times = machine.wall_time - began_at, machine.wall_time
        self._world.referee.on_finish(machine, attempt)
        if attempt.kind == "map" and stage.reducers:
            finished = FinishedMap(attempt, content.decode(), tally, times[0])
            copy = self._copy_to_keep(store, order, finished, samples) if order.key else None
            return finished, copy
        part = self._write_part(store, attempt, content)
        receipt = Receipt(
            attempt, order.digest, part, tally, order.map_tally, *times, key=order.key
        )
        if store:
            store.add_receipt(receipt)
        return receipt

    def _can_read(self, store, order):
        with suppress(NodeError, BlockUnavailable):
            return self._read_part(store, order, order.kept.part).decode() == order.kept.digest

    def _copy_to_keep(self, store, order, finished, samples):
        with suppress(NodeError):
            part = self._write_part(store, order.attempt, finished.digest.encode())
            fields = order.attempt, finished.digest, part, finished.tally, Tally(), 0.0, 0.0
            receipt = Receipt(*fields, key=order.key, partitioning=samples)
            if store:
                store.add_receipt(receipt)
            return receipt

    def _read_inputs(self, start, store):
        spec, order, attempt = start.spec, start.order, start.order.attempt
        inputs = [
            (piece.input, self._read_part(store, order, piece.part), piece.start, piece.end)
            for piece in order.pieces
        ]
        inputs += [(SCAN, self._read_part(store, order, each.part), 0, 0) for each in order.scans]
        for number, [split] in spec.splits_of(spec.stages[attempt.stage], attempt.index):
            if blocks := spec.sources[split.source].blocks:
                self._borrow([blocks[split.start // BLOCK_BYTES]], order.holders)
            inputs.append((number, None, split.start, split.end))
        return sorted(inputs, key=lambda each: each[0])

    def _spend_time(self, job, attempt):
        seconds = job.plan.seconds_of(attempt) if job.plan.seconds_of else job.plan.task_seconds
        seconds = seconds * self._world.random.uniform(0.8, 1.2) * self._machine.slowness
        if job.plan.is_paced and seconds > 1:
            paced = events.AttemptPaced(attempt.id, seconds)
            self._node_process.after(0.5, self._machine.feed, paced)
        mishap = job.plan.mishap(self._machine, attempt)
        if mishap:
            job.mishaps[attempt.task] += 1
        sleep(HANG_SECONDS if mishap == "hang" else seconds)
        if mishap == "poison":
            self._machine.crash_and_restart()
            sleep(HANG_SECONDS)
        if mishap == "out of memory":
            return Failure("died", mishap, task=attempt.task, lacked_memory=True)
        return Failure(_BLAME[mishap], mishap, task=attempt.task) if mishap else None

    def _write_part(self, store, attempt, content):
        if store is None:
            checksum = hashlib.sha256(content).hexdigest()
            return Part(attempt.id, len(content), checksum, 1, blocks_of(content))
        with store.create_part(attempt.id) as writer:
            writer.write(content)
            return writer.finish(1)

    def _read_part(self, store, order, part):
        if store is None:
            self._borrow(part.blocks, order.holders)
            return content_of(part.blocks)
        with store.open_part(part) as file:
            return file.read()

    def _read_region(self, attempt, location):
        content = self.regions[attempt.id][location.attempt]
        if location.node != self._machine.address:
            return content
        # Read in place, so the file must still be there.
        return self._machine.folder.outputs.get(location.attempt, (None, CORRUPT))[1]

    def _reach(self, address, via=None):
        network, me = self._world.network, self._machine.address
        if address == me:
            sleep(self._world.random.random() * 0.001)
            return self._machine
        if via in (None, me, address):
            return network.call(me, address)
        return network.call(me, via) and network.call(via, address)

    def _fetch(self, fetch):
        source = self._reach(fetch.source, fetch.via)
        attempt = fetch.attempt
        self._machine.await_disk()
        size = self._world.jobs[attempt.job].plan.region_bytes
        size *= sum(len(location.maps) for location in fetch.locations)
        if source and not self._receive(source, size):
            source = None
        if self._machine.is_full and source is not self._machine:
            self._machine.feed(events.FetchEnded(attempt.id, fetch.source, disk_error="No space"))
            return
        answered = fetch.locations if source else ()
        if self._world.random.random() < self._world.network.lag_chance:  # the stream breaks off
            answered = answered[: len(answered) // 2]
        fetched = tuple(at for at in answered if at.attempt in source.folder.outputs)
        missing = tuple(at for at in answered if at not in fetched)
        for at in fetched:
            self.regions.setdefault(attempt.id, {})[at.attempt] = source.folder.outputs[at.attempt][
                1
            ]
        event = events.FetchEnded(attempt.id, fetch.source, fetched, missing, len(fetched))
        self._machine.feed(event)

    def _borrow(self, blocks, holders):
        for block in blocks:
            if not self._find_block(block, holders):
                raise BlockUnavailable(f"no node can supply block {block}")

    def _find_block(self, block, holders):
        machine = self._machine
        while self._node_process.pauses:  # workers get their blocks through the node
            sleep(0.1)
        if machine.read_block(block):
            return True
        for via in dict.fromkeys([None, machine.node.coordinator]):
            for address in dict.fromkeys([*holders, *machine.node.peers]):
                holder = address != machine.address and self._reach(address, via)
                if holder and self._get_block(holder, block):
                    return True
        return False

    def _get_block(self, holder, block):
        size = self._world.block_bytes(block) if block in holder.folder.blocks else 0
        return self._receive(holder, size) and holder.process.alive and holder.read_block(block)

    def _receive(self, source, size):
        is_read = source.await_disk(SLOW_REQUEST_SECONDS)
        return is_read and self._world.network.carry(source, self._machine, size)

    def _copy(self):
        machine = self._machine
        while self._wanted:
            block, holders = self._wanted.popleft()
            if self._find_block(block, holders) and machine.await_disk() and not machine.is_full:
                machine.add_blocks([block])
            self._copying.discard(block)
        self._copiers -= 1

    def _give(self, address, blocks):
        for block in blocks:
            if (address, block) not in self._copying and self._machine.await_disk():
                self._copying.add((address, block))
                if self._machine.read_block(block):
                    self._world.put_block(self._machine, address, block)
                self._copying.discard((address, block))
