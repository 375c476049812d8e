"""Every timing and cap of the protocol, each with its reason."""

# Timers fire on ticks. Work itself never waits for one.
TICK_SECONDS = 0.1
# A longer gap between two events was this node's own stall, and does not count on its timers.
STALL_SECONDS = 0.5

HEARTBEAT_SECONDS = 0.5
# Six missed heartbeats. User code runs in other processes, so it cannot delay one.
SILENCE_SECONDS = 3.0
# A node names its coordinator to others only within this share of that silence. So when one node
# gives up on a frozen coordinator, no other still names it.
RECENT_SHARE = 0.5
# Half a second on a link of 1 Mbit/s. Past outcomes go in batches of this size, one at a time, and
# a node that is sent a larger spec gets no tasks until that has arrived.
LARGE_MESSAGE_BYTES = 64 << 10
# Code and params beyond this size travel as blocks. Below it, that would take longer on a LAN.
BULK_BYTES = 256 << 10
# The speed of a transfer is judged once it has lasted this long. Below the first rate it crawls.
# Below the second it may queue seconds of data in front of every heartbeat, which counts as lag.
LONG_TRANSFER_SECONDS = 1.0
CRAWL_BYTES_PER_SECOND = 500_000
CONGESTED_BYTES_PER_SECOND = 50_000

# On a busy machine, ticks and heartbeats come late. Every wait for another node grows by this many
# times that lag, since an answer needs several turns on a core. The lag fades when the load ends.
LAG_FACTOR = 3.0
LAG_HALF_LIFE_SECONDS = 4.0
# One hiccup is no load. So the lag starts at no more than this, and at most doubles each time.
FIRST_LAG_SECONDS = 0.2
MAX_LAG_SECONDS = 3.0
# A new node gives those that were started with it this long to come up. Between the two bounds,
# it is the time for which the node itself had to wait for a core while it started.
MIN_START_DELAY_SECONDS = 0.5
MAX_START_DELAY_SECONDS = 30.0

# A seeker asks more nodes when one has not answered for this long. Its former coordinator has
# been silent already, and gets less.
ASK_SECONDS = 1.0
ASK_FORMER_SECONDS = 0.3
# A node that all the others dial at once gets this much longer for each of them.
HANDSHAKE_SECONDS = 0.01
# A dial stays open long after it is overdue, because a new one would begin its handshake again.
DIAL_SECONDS = 10.0
# The first in line asks this many others whether they still have a coordinator.
WITNESSES = 3
# Three rounds of 1, 3 and 8 dials. A node that gets no answer to any of them stands.
MAX_UNANSWERED_ASKS = 12
# A node that cannot understand its coordinator tries again after this long.
STAY_OUT_SECONDS = 5.0
# A new coordinator schedules nothing until its peers have reported, or none has for this long.
# After a restart the peers are probably starting too, and get longer.
SETTLE_SECONDS = 1.0
RESTART_SETTLE_SECONDS = 3.0
MAX_SETTLE_SECONDS = 4.0
# A new member that has not answered a dial for this long is taken to be hidden, until it does.
HIDDEN_SECONDS = 1.5
# A coordinator that no node has dialled asks one to. With no answer by then, it hands over.
DIAL_BACK_SECONDS = 4.0
# While it has no link that another node opened, it asks again after this long.
REDIAL_SECONDS = 30.0
# A coordinator also hands over when it has waited this long for a block, since every order
# would queue behind its blocks.
HAND_OVER_SECONDS = 1.5
# A roster lists every node and goes to every node. The pause between two grows with their number.
ROSTER_SECONDS_PER_NODE = 0.005

# Absent nodes are probed ever more slowly. The bound is how long healing can take.
FIRST_PROBE_SECONDS = 0.25
MAX_PROBE_SECONDS = 4.0
PROBES_PER_TICK = 4
MAX_OPEN_PROBES = 16
# Those that have been absent for long take turns at one slow probe, however many they are.
LONG_ABSENT_SECONDS = 60.0
SLOW_PROBE_SECONDS = 2.0
# Long enough for a machine to reboot. A node that returns later joins like a new one.
FORGET_SECONDS = 600.0
# The last few that were forgotten stay in the slow probes, so that any partition can heal.
KEPT_FORGOTTEN = 4

# A job that is on one disk is accepted after this long, whichever nodes have yet to store it.
ACCEPT_SECONDS = 3.0
# A node that has jobs tries its disk this often. With no answer, it first takes no more tasks, and
# much later loses those that it has: a disk that is only busy should cost no finished work.
DISK_CHECK_SECONDS = 1.0
DISK_STALLED_SECONDS = 5.0
DISK_HUNG_SECONDS = 30.0

STATUS_SECONDS = 0.25
# A smaller difference between two nodes' clocks cannot be told from a message's delay.
SAME_CLOCK_SECONDS = 0.5

FETCH_RETRY_SECONDS = 0.3
# A task that lacks a block fails at once and is not charged, so nothing else paces its retries.
BLOCK_RETRY_SECONDS = 0.5
# Longer than SILENCE_SECONDS, so that a dead source is lost before it is blamed.
UNREACHABLE_SECONDS = 6.0
# With one role gathering for each that runs, a freed slot finds its regions ready.
REDUCERS_PER_SLOT = 2

# Room is kept this long for a task that does not fit yet. Several ranges end in that time.
KEEP_ROOM_SECONDS = 10.0
# A turn lasts this many times as long again as its first task, which may have loaded a model.
TURN_FACTOR = 3.0
MAX_TURN_SECONDS = 60.0
# When no node is left that could hold a task, one has this long to join, or to reboot.
LARGE_NODE_SECONDS = 60.0

# A straggler has run twice as long as its like, plus a margin for loading the job.
STRAGGLER_FACTOR = 2.0
STRAGGLER_MARGIN_SECONDS = 1.5
# While none of its like has finished, a task gets a backup on another node after this long. It may
# just be a long one, so a second backup waits ten times as long.
FIRST_BACKUP_SECONDS = 20.0
MAX_PARALLEL_ATTEMPTS = 3

# A range of maps is to take about this long. Longer ones gain little, and a lost node loses more.
RANGE_SECONDS = 2.0
# Less work than this is not worth the start of another worker.
SHORTEST_RANGE_SECONDS = 0.007
# A range is cut once it has run for the first time and a slot is idle, or else after the second.
CUT_FOR_IDLE_SECONDS = 0.05
CUT_SECONDS = 2.5
# What a map takes at best.
QUICKEST_MAP_SECONDS = 0.0002
QUICKEST_MAP_BYTES_PER_SECOND = 50 << 20
# A range is one message each way, with the earlier steps' counters in the order of every map.
MAX_RANGE_MAPS = 128
MAX_RANGE_COUNTERS = 20_000

# Calls go in batches of about this much work, so that a slot does not wait after each.
BATCH_SECONDS = 0.05
# With two batches of calls under way for each slot, one that frees finds the next waiting. The
# other calls stay with their client, where they can be cancelled.
BATCHES_PER_SLOT = 2
MAX_BATCH_CALLS = 1000
MAX_BATCH_BYTES = 1 << 20  # of arguments, unless it is one call
# A batch of calls is late after twice the time that it should take, and this much.
LATE_MARGIN_SECONDS = 0.01
# Batches shrink towards the end, but less work than this is not worth a message.
SHORTEST_BATCH_SECONDS = 0.001
# If none of a client's batches has got a slot for this long, those that wait were sized wrongly.
STUCK_SECONDS = 0.2
# After a client's last call that needed an environment, a slow node may still finish building it.
# Later calls ask for it anew, and so try a failed build again.
UNUSED_BUILD_SECONDS = 30.0
# A node holds a result back this long at most, so that quick ones share a message.
LINGER_SECONDS = 0.01
# All that an order has to wait for behind calls, on a link that is not yet congested.
CALL_MESSAGE_BYTES = LARGE_MESSAGE_BYTES
# The bytes of one client's calls that may be on their way in each direction, and of one batch.
CALLER_WINDOW_BYTES = 64 << 20
MAX_WINDOW_BYTES = 2 << 20
# A node that could not run a call gets no others of its kind for this long. It may be mended.
UNFIT_SECONDS = 30.0
# Only the call that was running is charged with a worker's death, whatever the cause.
MAX_CALL_DEATHS = 4
# All the calls on a lost node are charged. From here on they take turns, so that only one fails.
LOSSES_BEFORE_SUSPECT = 8
# A client looks for another coordinator after this much silence, when the nodes have done so too.
CALLER_PATIENCE_SECONDS = 4.0
CALLER_TICK_SECONDS = 0.25
# It gives its calls up when it has found none for this long, in which a machine can reboot.
CALLER_SEARCH_SECONDS = 60.0
# A client whose link closed has this long to open another, before its calls are stopped.
CALLER_RETURN_SECONDS = 2.0
# A client says nothing while one of its threads holds the GIL. So it may be silent for long, and
# longer still if nothing else waits for its slots.
CALLER_SILENCE_SECONDS = 15.0
LONE_CALLER_SILENCE_SECONDS = 30.0

# An exception or a timeout costs 2, so the fourth ends the job. A worker's death more often has
# its cause outside the task, and costs 1.
MAX_CHARGE = 8
# A task that two nodes were lost under may be what kills them.
LOSSES_BEFORE_ALONE = 2
# A SIGKILL that is not the kernel's is mostly a person's. So many under one task or call may be
# those of a watchdog of memory.
KILLS_BEFORE_ALONE = 3
MAX_LOSSES = 16
MAX_DAMAGED_OUTPUTS = 8
# With every present node benched, an absent one has this long to return and do the work.
GRACE_SECONDS = 15.0
# A survey or commit that hangs is repeated on another node; one that failed, on the same node.
STORE_TASK_SECONDS = 15.0
STORE_RETRY_SECONDS = 3.0
# A job outlasts a store's outage of a minute, and the time-outs of the requests around it.
STORE_PATIENCE_SECONDS = 120.0
# A node whose store did not answer waits before its next task, twice as long each time.
FIRST_BACK_OFF_SECONDS = 0.25
MAX_BACK_OFF_SECONDS = 4.0
# How soon a job notices that its claim was removed or taken over, however long its tasks run.
CLAIM_CHECK_SECONDS = 5.0
# When no node finds a job's claim, its client has this long to find it and decide.
OFFER_SECONDS = 3.0

COPY_SECONDS = 10.0
COPIES_PER_NODE = 16
# A job's last parts are needed only until its client has fetched them, and copying them moves twice
# what that does. So their copies wait, for longer the more they cost. A part that is lost
# meanwhile is made again.
LAST_PART_SECONDS_PER_BYTE = 2e-6
MAX_LAST_PART_SECONDS = 10.0
# Finding which maps are local to which node is done anew at most this often, as blocks move.
LOCALITY_SECONDS_PER_MAP = 0.0001
# A node that waits longer than this for a block is behind. That is 4 MiB at 33 Mbit/s.
BEHIND_SECONDS = 1.0

MAX_MEMBERS = 4096
MAX_LIVE_JOBS = 1000
KEPT_OUTCOMES = 256
OUTCOMES_PER_MESSAGE = 8  # each may hold all of a job's counters
KEPT_HISTORIES = 8
KEPT_CRASHED_ATTEMPTS = 1024  # for each job: MAX_LOSSES deaths of a node with 64 slots
KEPT_ATTEMPTS = 50_000
