"""Every decision of a peermr cluster, as a state machine: `Node.handle(event, now) -> effects`.

Nothing in this package touches a socket, a file, a clock or a random number. The daemon feeds it
real events and performs its effects. The simulator does the same with seeded fake ones, so a fault
that it finds can be replayed. `events.py` lists what goes in and comes out, `records/messages.py`
what nodes say to each other, and `timing.py` every wait and cap, each with its reason. This page is
about the cluster and its jobs; `calls/` tells the way of a call.


States
------

Every node works (`executor/`) and keeps a ledger of jobs (`cluster/ledger.py`). Beside that it is
in exactly one of three states (`cluster/role.py`):

    seeking        It has no coordinator. It waits for the first in the line of succession, or
                   stands if that is itself (`cluster/election.py`). Its tasks go on meanwhile.
    following      It has one link to a coordinator, and takes orders on that link alone.
    coordinating   It has a link from each follower, and gives out the work (`scheduler/`). It
                   works too, and orders itself about on the link `LOCAL`.

    seeking      -> following      it meets a node that coordinates
    seeking      -> coordinating   nobody ahead of it answers, and no witness has a coordinator
    following    -> seeking        the link to its coordinator closes or falls silent
    following    -> following      it meets a coordinator with a higher ballot
    coordinating -> following      it meets a coordinator with a higher ballot, or hands over
    following    -> coordinating   its coordinator hands over to it

A ballot is the pair (term, address). A node stands with a term above all that it has seen. The
higher term wins, and within a term the lower address. A node that reaches nobody stands with term
0, and so unseats nobody. A coordinator hands over if it cannot be dialled
(`cluster/reachability.py`), or if blocks are slow to reach it.


Rules
-----

1. The election saves work, and keeps nothing safe. There is no quorum, so the last node finishes a
   job, and both sides of a partition may run it. What gives a job one outcome is its decision
   file in the output store, which is created only if it is absent.
2. A job in the ledger is added once and ended once, and never changes otherwise. Two ledgers
   therefore merge in any order, and they do whenever two nodes meet.
3. A coordinator stores nothing of its own. A link to it opens with the node's report of all that
   it runs and holds, and finished parts have receipts in the output store. From those two a new
   coordinator rebuilds all that the old one knew.
4. A link delivers in order, or closes. So what was said on one link needs no acknowledgement, and
   all doubt about a node ends with its link: it is taken to have lost everything, until it reports
   again.
5. Results are combined only if they were made from the same inputs. `records/lineage.py` names
   those inputs by a hash, which keeps the runs of a job that uses randomness apart.
6. A peer that breaks the protocol raises `PeerError`, and loses its link. Any other exception,
   such as a failed assertion, is a fault of this code, and stops the node.
7. Timers count only the time in which this node was running (`context.py`), so a node that was
   stalled does not take its peers for dead. Waits for a peer grow with the lag that a node sees.
8. Any bytes that arrive count as life, and large things keep out of the way of orders. Large code
   travels as blocks (`records/bulk.py`). Past outcomes and statuses are sent one batch at a time.
9. A task goes only to a node that has what it reads (`scheduler/locality.py`), and whose disk
   answers (`executor/problems.py`). So nothing waits for a node that is still being sent its data.
   Nor does it wait for one that is still building the job's environment (`builds.py`).
10. A node never runs more than it offers. It takes orders on one link, and reports what its tasks
    hold. `room.py` says who gets what is free, so that nobody starves.


One job's way
-------------

1. A client sends `Submit` with the job's spec (`records/spec.py`). `node.py` hands every message
   to the part that it concerns, here `cluster/coordinator.py`, which sends the spec to all nodes.
   Each one's `cluster/ledger.py` has it stored, and `cluster/submissions.py` says `Accepted`.
2. `scheduler/scheduler.py` shares the free slots among the jobs. This job's
   `scheduler/job_run.py` first has a node look in the output store for a decision and receipts
   (`scheduler/store_tasks.py`), and then runs the stages that are left, in order.
3. `scheduler/stage_run.py` tracks one stage. `scheduler/placement.py` picks a task from
   `scheduler/task_queue.py` for each free slot, and `scheduler/node_table.py` sends `Run`.
4. On the chosen node, `executor/executor.py` has the map started, and answers `Ended`.
5. `scheduler/map_outputs.py` notes where the output lies. Nodes that were named reducers by
   `Gather` get its `Locations`, fetch their regions (`executor/gathering.py`) and say `Gathered`.
6. Each reducer then gets a slot, and ends with a receipt for its part. `scheduler/receipts.py`
   tells when the receipts make a whole stage. `scheduler/blame.py` decides what a failure costs
   the task or the node.
7. After the last stage, `scheduler/store_tasks.py` has a node decide and publish. The outcome
   (`scheduler/reports/`) goes to every ledger, and to the client in a `Status`.
"""
