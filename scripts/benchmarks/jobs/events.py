INPUT_FORMAT = OUTPUT_FORMAT = "jsonl"


def mapper(offset, event):
    kept = {"at": event["at"], "kind": event["kind"], "tags": event["tags"]}
    yield event["user"]["id"], kept | {"score": event["score"]}


def reducer(user, events):
    events = list(events)
    best = max(events, key=lambda event: event["score"])
    yield user, {"events": len(events), "first": events[0], "best": best}
