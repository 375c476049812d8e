"""The ways to hurt a world. Each seed draws a few: with all at once, each would mask the others."""

from tests.simulator.worker import CORRUPT

MAX_MACHINES = 6


class Faults:
    def __init__(self, world, add_machine):
        self._world = world
        self._random = world.random
        self._add_machine = add_machine
        self._kinds = self._random.sample(self._KINDS, self._random.randint(1, 5))
        self.is_stopped = False
        self.has_lost_a_disk = False

    def stop(self):
        self.is_stopped = True

    def strike(self, machine=None):
        random = self._random
        machines = [machine for machine in self._world.machines if machine.process.alive]
        if machines and not self.is_stopped:
            if machine not in machines:
                machine = random.choice(
                    (random.random() < 0.4 and self._world.coordinators) or machines
                )
            random.choice(self._kinds)(self, machine)

    def strike_at_the_disk(self, operation, path, process):
        """Commits are over in an instant, so faults at random times would seldom meet one."""
        random, world = self._random, self._world
        is_crucial = operation in ("create", "rename") and not path.endswith(".part")
        if self.is_stopped or random.random() > (0.25 if is_crucial else 0.005):
            return
        if random.random() < 0.6:
            process.pause()
            world.after(self._duration(), process.resume)
        else:
            for machine in world.machines:
                if machine.process.alive and process in (machine.process, machine.worker.process):
                    self._crash(machine)
            for job in world.jobs.values():
                if job.client.process is process:
                    job.client.crash()
        for job in world.jobs.values():
            if f".{job.id}." in path and random.random() < 0.3:
                world.note(job.client, "cancels in the store")
                job.client.cancel_in_store()

    def _duration(self):
        """Around the protocol's timeouts, on both sides."""
        return self._random.choice([0.3, 2.0, 5.0, 9.0]) * (0.1 + self._random.random())

    def _later(self, action):
        self._world.after(self._duration(), action)

    def _some_job(self):
        return self._random.choice(list(self._world.jobs.values()))

    # The faults

    def _crash(self, machine):
        machine.crash(power_cut=self._random.random() < 0.3)
        self._later(machine.start)

    def _crash_and_lose_the_disk(self, machine):
        self.has_lost_a_disk = True
        machine.crash(wipe=True)
        self._later(machine.start)

    def _crash_most(self, survivor):
        spare = self._random.random() < 0.5
        for machine in self._world.machines:
            if machine is not survivor or not spare:
                machine.crash()
                self._later(machine.start)

    def _leave(self, machine):
        machine.leave()
        self._later(machine.start)

    def _join(self, _):
        if len(self._world.machines) < MAX_MACHINES:
            self._add_machine().start()

    def _pause(self, machine):
        machine.pause(self._duration(), workers_too=self._random.random() < 0.5)

    def _partition(self, machine):
        world, random = self._world, self._random
        addresses = [*world.network.hosts, "client"]
        side = [a for a in addresses if a == machine.address or random.random() < 0.3]
        rest = [a for a in addresses if a not in side]
        shape = random.choice(["two-sided", "two-sided", "deaf", "mute", "bridged"])
        if shape == "bridged" and rest:
            rest.remove(random.choice(rest))
        world.note(side, f"is cut from {rest} ({shape})")
        ends = (rest, side) if shape == "deaf" else (side, rest)
        world.network.cut(*ends, both_ways=shape not in ("deaf", "mute"))
        world.after(self._duration() * 2, self._mend_network)

    def _choke(self, machine):
        self._world.note(machine, "stops serving requests")
        self._world.network.choked.add(machine.address)
        self._world.after(self._duration() * 3, self._mend_network)

    def _mend_network(self):
        self._world.note("the network", "heals")
        self._world.network.heal()

    def _break_link(self, machine):
        if machine.links:
            self._world.note(machine, "has a link broken")
            self._world.network.reset(self._random.choice(list(machine.links.values())))

    def _slow_down(self, machine):
        machine.slowness = 10.0

    def _throttle(self, machine):
        """From 64 kbit/s to 8 Mbit/s, and not the same both ways."""
        up, down = (self._random.choice([8e3, 3e4, 1.25e5, 1e6]) for _ in range(2))
        self._world.note(machine, f"sends {up:g} and receives {down:g} bytes a second")
        self._world.network.bandwidth.limit(machine.address, up, down)
        if self._random.random() < 0.3:
            self._later(lambda: self._world.network.bandwidth.lift(machine.address))

    def _hide(self, machine):
        self._world.note(machine, "can no longer be dialled")
        self._world.network.hide(machine)
        if self._random.random() < 0.3:
            self._later(lambda: self._world.network.hidden.discard(machine.address))

    def _hang_disk(self, machine):
        self._world.note(machine, "has a disk that hangs")
        machine.disk_hangs = True
        if self._random.random() < 0.5:
            self._world.after(self._duration() * 3, machine.mend_disk)

    def _sicken(self, machine):
        self._world.note(machine, "falls ill")
        machine.has_been_ill = True
        if self._random.random() < 0.5:
            machine.is_full = True
        else:
            machine.sees_shared_disk = False
        if self._random.random() < 0.5:
            self._later(machine.recover)

    def _spoil_map_output(self, machine):
        outputs = machine.folder.outputs
        if outputs:
            id = self._random.choice(list(outputs))
            self._world.note(machine, f"has map output {id} spoiled")
            outputs[id] = outputs[id][0], CORRUPT
            attempt = outputs[id][0].attempt
            self._world.jobs[attempt.job].mishaps[attempt.task] += 1
            if self._random.random() < 0.5:
                del outputs[id]

    def _spoil_block(self, machine):
        if machine.folder.blocks:
            block = self._random.choice(list(machine.folder.blocks))
            everywhere = self._random.random() < 0.5
            self._world.note(machine, f"has block {block} spoiled ({everywhere=})")
            for holder in self._world.machines if everywhere else [machine]:
                if block in holder.folder.blocks:
                    holder.folder.blocks[block] = False

    def _evict_blocks(self, machine):
        if machine.process.responsive:
            needed = machine.node.needed_blocks()
            machine.remove_blocks([id for id in machine.folder.blocks if id not in needed])

    def _cancel(self, _):
        client = self._some_job().client
        self._world.note(client, "cancels")
        self._random.choice([client.cancel, client.cancel_in_store])()

    def _kill_client(self, _):
        client = self._some_job().client
        self._world.note(client, "is killed")
        client.crash()
        if client.is_accepted:
            self._later(client.come_back)

    _KINDS = (
        *(_crash, _crash, _crash_and_lose_the_disk, _crash_most, _leave, _join, _pause, _pause),
        *(_partition, _partition, _partition, _choke, _break_link, _slow_down, _sicken),
        *(_spoil_map_output, _spoil_map_output, _spoil_block, _evict_blocks, _cancel, _kill_client),
        *(_throttle, _throttle, _hide, _hide, _hang_disk),
    )
