import pytest

from tests.job.workers import packed_file, run_on_workers
from tests.support.engine import write_job

GATHERING = [
    ("seen = Counter()", "seen[word] += 1", "yield from seen.items()"),
    ("n, last = 0, None", "global n, last; n += 1; last = word", "yield last, n"),
    ("best = None", "global best; best = max(best or '', word)", "yield best, 1"),
    (
        "held = []\ndef drain(): return [(w, 1) for w in held]",
        "held.append(word)",
        "return drain()",
    ),
    ("class S: words = []", "S.words.append(word)", "return [(w, 1) for w in S.words]"),
    ("s = SimpleNamespace(words=[])", "s.words.append(word)", "return [(w, 1) for w in s.words]"),
    ("held = []\ndef mapper_init(): print()", "held.append(word)", "yield held[0], len(held)"),
    ("bins = bytearray(1 << 20)", "bins[ord(word)] += 1", "yield chr(bins.find(1)), sum(bins)"),
    ("s = None", "global s; s = s or SimpleNamespace(word=word)", "yield s.word, 1"),
    (
        "class S:\n  words = []\n  @classmethod\n  def first(cls): return cls.words[0]",
        "S.words.append(word)",
        "yield S.first(), 1",
    ),
    (
        "held = []\nclass S:\n  @property\n  def first(self): return held[0]\ns = S()",
        "held.append(word)",
        "yield s.first, 1",
    ),
]


def run(tmp_path, top, mapper, final):
    text = (
        "from collections import Counter\nfrom types import SimpleNamespace\n"
        f"open({str(tmp_path / 'loads')!r}, 'a').write('x')\n"
        f"{top}\ndef mapper(_, word): {mapper}\ndef mapper_final(): {final}"
    )
    job, packed = packed_file(write_job(tmp_path, text, "jobs/job.py"))
    (tmp_path / "loads").unlink()
    parts = run_on_workers(job, packed, ["b", "a"], [([0, 1], None)])
    return parts, len((tmp_path / "loads").read_text())


@pytest.mark.parametrize(("top", "mapper", "final"), GATHERING)
def test_what_a_task_gathered_is_not_yielded_again_by_the_next(tmp_path, top, mapper, final):
    parts, _ = run(tmp_path, top, mapper, final)
    assert parts == [[("b", 1)], [("a", 1)]]
