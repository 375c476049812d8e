"""Whatever the runs of a bundle report, each item gets one result or is given back once."""

from types import SimpleNamespace

from hypothesis import given
from hypothesis import strategies as st

from peermr.calls.bundles import BundleWork
from peermr.engine.calls.forms import REPORT, packed
from peermr.engine.calls.outcomes import returned

ITEMS = 8
START = 100
FORMS = {"plain": lambda n: n, "pickled": lambda n: (returned(n),), "no news": lambda n: ...}
REPORTS = st.lists(st.sampled_from(list(FORMS)), min_size=1, max_size=ITEMS)


@given(st.lists(REPORTS, max_size=3), REPORTS)
def test_each_item_is_accounted_for_once(told, last):
    results, given_back = [], []
    sweep = SimpleNamespace(
        on_piece=lambda piece: results.extend(enumerate(piece.values, piece.start)),
        on_given_back=lambda start, items, alone: given_back.extend(enumerate(items, start)),
        on_measured=lambda *_: None,
        on_bundle_ended=lambda _: None,
        pump=lambda: None,
    )
    items = list(range(START, START + ITEMS))
    bundle = BundleWork(SimpleNamespace(renamed={}), [], sweep, START, items)

    def report(forms):
        return packed(REPORT, ([FORMS[form](n) for n, form in enumerate(forms, START)], 0.1))

    for forms in told:
        bundle.on_told(report(forms))
    bundle.on_outcome(report(last))
    assert sorted(results + given_back) == [(n, n) for n in items]
    first = [*told, last][0]
    assert {n for n, form in enumerate(first, START) if form != "no news"} <= dict(results).keys()
