"""A world without chance, which tells in short lines what its nodes say and do."""

import random

from peermr_protocol import events
from peermr_protocol.records import messages
from tests.simulator.world import World

_ROUTINE = (messages.Heartbeat, messages.Pulse, messages.Status, messages.Next, messages.Bye)


class NarratedWorld(World):
    """Every message takes 3 ms, and the output store no time."""

    def __init__(self):
        super().__init__(chance=_Even())
        self.network.delay_seconds = 0.005
        self.disk.operation_seconds = 0.0
        self.lines = []
        self._began_at = 0.0
        self._views = {}

    def begin(self):
        """Tell what happens from here on."""
        self.transcript, self._began_at = self.lines.append, self.clock.now

    def note(self, who, text):
        if self.transcript:
            self.transcript(f"{self.clock.now - self._began_at:6.2f}  {who}  {text}")

    def transcribe(self, machine, event, effects):
        dialled = {each.link: each.address for each in effects if isinstance(each, events.Dial)}
        for effect in effects:
            match effect:
                case events.Log(text):
                    self.note(machine, f"logs: {text}")
                case events.Dial(_, address):
                    self.note(machine, f"dials {address}")
                case events.StartAttempt(_, order):
                    self.note(machine, f"starts {_name(order.attempt)}")
                case events.Send(link, message) if self._is_news(machine, link, message):
                    peer = getattr(machine.links.get(link), "peer", None)
                    receiver = dialled.get(link) or (peer and peer.address)
                    self.note(machine, f"-> {receiver}  {_describe(message)}")

    def _is_news(self, machine, link, message):
        if isinstance(message, messages.Hello | messages.View):
            said = message.term, message.follows
            earlier, self._views[machine, link] = self._views.get((machine, link)), said
            return said != earlier
        return not isinstance(message, _ROUTINE)


class _Even(random.Random):
    def random(self):
        return 0.5


def _name(attempt):
    return attempt.task if attempt.takes_slot else attempt.kind


def _describe(message):
    kind = type(message).__name__
    match message:
        case messages.Hello(term=term, follows=ballot) | messages.View(term=term, follows=ballot):
            return f"{kind}: term {term}, follows {ballot.node if ballot else 'nobody'}"
        case messages.Report(running, gathering, outputs):
            lists = {
                "runs": [each.attempt for each in running],
                "gathers for": gathering,
                "holds": [each.attempt for each in outputs],
            }
            said = [f"{verb} {', '.join(map(_name, of))}" for verb, of in lists.items() if of]
            return f"{kind}: {'; '.join(said) or 'nothing'}"
        case messages.Roster(alive, lost, hidden=hidden):
            lists = {"alive": alive, "lost": lost, "hidden": hidden}
            return f"{kind}: " + "; ".join(f"{k} {', '.join(v)}" for k, v in lists.items() if v)
        case messages.Entries(specs, outcomes):
            said = [f"spec of {s.id}" for s in specs] + [f"{o.id} {o.state}" for o in outcomes]
            return f"{kind}: {', '.join(said)}"
        case messages.Locations(locations=locations):
            return f"{kind}: {', '.join(f'map-{at.index} on {at.node}' for at in locations)}"
        case messages.Handover(ballot):
            return f"{kind}: to {ballot.node}"
        case messages.Keep(blocks) if blocks:
            return f"{kind}: {', '.join(blocks)}"
        case messages.Run(order):
            return f"{kind}: {_name(order.attempt)}"
        case messages.Gather(attempt) | messages.Gathered(attempt) | messages.Ended(attempt):
            return f"{kind}: {_name(attempt)}"
    return kind
