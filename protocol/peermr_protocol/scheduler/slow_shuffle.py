"""Finding the node whose link holds up a shuffle, where its maps would be made again far sooner."""

from collections import defaultdict

from peermr_protocol import timing
from peermr_protocol.context import LOCAL
from peermr_protocol.records.needs import places
from peermr_protocol.scheduler.node_table import Member
from peermr_protocol.scheduler.stage_run import StageRun


def node_to_do_without(run: StageRun) -> Member | None:
    crawls = [(member, member.crawl) for member in run.reducers_on if member.crawl]
    # By one's second pulse, the others that are held up by the same link have said so too.
    if not any(member.crawling_pulses > 1 for member, _ in crawls):
        return None
    partners: defaultdict[Member, dict[Member, float]] = defaultdict(dict)  # each with the rate
    for member, crawl in crawls:
        for source in filter(None, map(run.nodes.members.get, crawl.sources)):
            partners[member][source] = partners[source][member] = crawl.bytes_per_second
    # A slow transfer has two ends. The slow link is at the node that is an end of most.
    suspect = max(
        partners, key=lambda m: (len(partners[m]), not m.crawl, m.link != LOCAL), default=None
    )
    others = (member for member in run.blame.able() if member is not suspect)
    slots = sum(places(member.info, run.maps.needs) for member in others)
    if suspect is None or not slots or not run.blame.has_others(suspect.address):
        return None
    outputs = [w.output for w in suspect.work.values() if w.output and run.owns(w.attempt)]
    fetch_seconds = sum(sum(output.heat) for output in outputs) / max(partners[suspect].values())
    map_seconds = sum(each.seconds for output in outputs for each in output.maps) / slots
    is_worth_it = fetch_seconds > map_seconds + timing.STRAGGLER_MARGIN_SECONDS
    return suspect if is_worth_it else None
