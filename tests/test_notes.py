from peermr.notes import note, taking_notes
from peermr_protocol.records.attempts import Tally
from peermr_protocol.records.lineage import add_tallies
from peermr_protocol.records.spec import NOTE_EXAMPLES, Note


def test_notes_add_up_and_keep_the_first_few_distinct_examples():
    note("files", example="nobody listens")
    with taking_notes() as first:
        note("files", example="a")
        note("files", example="a")
        note("rows", 0)
    with taking_notes() as second:
        for number in range(20):
            note("files", 2, str(number))
    total = add_tallies([Tally(notes=first), Tally(), Tally(notes=second)])
    assert total.notes == {"files": Note(42, ("a", *map(str, range(NOTE_EXAMPLES - 1))))}
