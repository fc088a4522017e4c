"""The merge is right or refuses. Each answer is known without comparing texts."""

import random
import subprocess
from codecs import BOM_UTF8
from collections import Counter
from contextlib import suppress

import pytest

from backout.compensations.files.merge import MAX_BYTES, merge
from backout.compensations.shared.alignment import MAX_LINES, sure_pairs
from backout.compensations.shared.diffs import text_diff
from backout.model.errors import Conflict
from tests.support.edits import Json, Source, Yaml, history, lock_file

HISTORIES = 1_700
KINDS = pytest.mark.parametrize("kind", [Source, Yaml, Json])


def undo(before, after, now):
    """The merged text, or None for a conflict. Merging it again must not make a third text."""
    base, current, wanted = (x.encode() if isinstance(x, str) else x for x in (after, now, before))
    try:
        merged = merge(base, current, wanted)
    except Conflict:
        return None
    with suppress(Conflict):
        assert merge(base, merged, wanted) == merged
    return merged.decode() if isinstance(now, str) else merged


def unspaced(text):
    return [line for line in text.splitlines(keepends=True) if line.strip()]


def outcomes(kind, by_hand):
    counts = Counter()
    for seed in range(HISTORIES):
        made = history(kind, random.Random(seed), by_hand)
        merged = undo(made.wanted, made.base, made.current)
        # The texts cannot show which of two blank lines the person took out.
        seen = unspaced if "revert part" in made.acts else bytes
        right = merged is None or seen(merged) in map(seen, made.answers)
        assert right, f"seed {seed}: {made.acts}"
        counts[made.apart, merged is not None] += 1
    return counts


@KINDS
@pytest.mark.slow
def test_edits_of_other_lines_are_merged(kind):
    counts = outcomes(kind, by_hand=False)
    assert counts[True, True] > 0.9 * HISTORIES
    assert counts[True, False] < 0.01 * counts[True, True]


@KINDS
@pytest.mark.slow
def test_edits_redone_reverted_or_moved_by_hand_are_never_merged_wrongly(kind):
    assert outcomes(kind, by_hand=True)[False, True] > 0.4 * HISTORIES


def lines(text):
    return "".join(f"{line}\n" for line in text.split("|"))


HEAD, TAIL = "import os\n\n\ndef first():\n    return 1\n\n\n", "def last():\n    return 3\n"
GONE = "def gone(path):\n    size = os.stat(path).st_size\n    print(size)\n    return size\n\n\n"


@pytest.mark.parametrize(
    "now",
    [
        HEAD.replace("os", "sys") + GONE + TAIL,
        HEAD + GONE.replace("(path):", "(path, quiet):") + TAIL,
        HEAD + GONE.replace("    print", "    check(size)\n    print") + TAIL + "last()\n",
    ],
)
def test_a_function_that_was_put_back_leaves_nothing_to_do(now):
    assert undo(HEAD + GONE + TAIL, HEAD + TAIL, now) == now


@pytest.mark.parametrize(
    "now",
    [
        GONE + HEAD + TAIL,
        HEAD + TAIL + "\n\n" + GONE,
        HEAD + TAIL + "\n\ndef gone(name):\n    pass\n",
        HEAD + TAIL + "class Old:\n" + "".join(f"    {x}\n" for x in GONE.splitlines()),
    ],
)
def test_a_function_that_was_put_back_elsewhere_is_not_doubled(now):
    assert undo(HEAD + GONE + TAIL, HEAD + TAIL, now) in (None, now)


def test_a_function_that_was_put_back_in_part_conflicts():
    now = HEAD + GONE.replace("    print(size)\n", "") + TAIL
    assert undo(HEAD + GONE + TAIL, HEAD + TAIL, now) is None


def test_the_steps_function_that_was_moved_is_not_taken_for_removed():
    assert undo(HEAD + TAIL, HEAD + GONE + TAIL, GONE + HEAD + TAIL) is None


@pytest.mark.parametrize("closing", ['    """\n', "    }\n"])
def test_a_doubled_closing_line_that_was_taken_out_does_not_cost_its_twin(closing):
    head, tail = f"{HEAD}def cached():\n    Opens here\n{closing}", f"    return 2\n\n\n{TAIL}"
    now = f"{head}\n{tail}"
    assert undo(head + tail, f"{head}{closing}\n{tail}", now) in (None, now, head + tail)


FORMS = {
    "yaml": "- name: {}\n  admin: {}\n",
    "yaml, name last": "- admin: {1}\n  name: {0}\n",
    "yaml, by key": "{}:\n  shell: bash\n  admin: {}\n",
    "toml": "[[user]]\nname = {}\nadmin = {}\n\n",
    "ini": "[{}]\nadmin = {}\n",
    "json": '  {{\n    "admin": {1},\n    "name": "{0}"\n  }},\n',
}


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize(
    ("now", "answer", "may_conflict"),
    [
        ("a b x D E", "a b x d E", False),
        ("a b c E D", "a b c E d", True),
        ("A b c D", "A b c d", False),
        ("a b c d E", "a b c d E", True),
        ("a b C d", "a b C d", True),
        ("a b D c", "a b d c", True),
        ("D a b C", "d a b C", True),
        ("a b C", None, True),
        ("a b c x E", "a b c x E", True),
    ],
)
def test_only_the_steps_admin_is_demoted(form, now, answer, may_conflict):
    def users(names):
        """A capital is an admin."""
        return "".join(
            FORMS[form].format(x.lower(), str(x.isupper()).lower()) for x in names.split()
        )

    merged = undo(users("a b c d"), users("a b c D"), users(now))
    assert merged == (answer and users(answer)) or (may_conflict and merged is None)


@pytest.mark.parametrize(
    ("before", "after", "now", "answer"),
    [
        ("a|old|c", "a|step|c", "A|step|c", "A|old|c"),
        ("a|old|c", "a|step|c", "A|step|C", "A|old|C"),
        ("a|old|c", "a|step|c", "a|step|mine|c", "a|old|mine|c"),
        ("a|old|c", "a|step|c", "step|c", "old|c"),
        ("a|c", "a|step|c", "a|mine|step|c", "a|mine|c"),
        ("a|c", "a|step|c", "a|step|C", "a|C"),
        ("a|old|c", "a|c", "A|c", "A|old|c"),
        ("a|old|c|d", "a|c|d", "a|d", "a|old|d"),
        ("f(a):|  x", "f(a, b):|  x", "f(a, b):|  y|  x", "f(a):|  y|  x"),
        ("a|one|b|c|two", "a|ONE|b|c|TWO", "a|one|b|c|TWO", "a|one|b|c|two"),
    ],
)
def test_an_edit_is_taken_out_beside_a_changed_line(before, after, now, answer):
    assert undo(lines(before), lines(after), lines(now)) == lines(answer)


@pytest.mark.parametrize(
    ("before", "after", "now"),
    [
        pytest.param("a|old|c", "a|step|c", "a|mine|c", id="overwritten"),
        pytest.param("a|old|c", "a|step|c", "a|c", id="deleted"),
        pytest.param("a|old|c", "a|step|c", "a|old|step|c", id="both versions"),
        pytest.param("a|old|c", "a|c", "a|mine|c", id="same spot"),
        pytest.param("a|c", "a|one|two|c", "a|one|mine|two|c", id="inside"),
        pytest.param("a|c", "a|step = 1|c", "step = 2|c", id="edited, and neighbour deleted"),
        pytest.param("a|c", "a|if x:|c", "a|if x:|  mine|c", id="body"),
        pytest.param("a|c", "a|def f():|  y|c", "a|def f():|  y|  mine|c", id="more body"),
        pytest.param("a|c", "a|def f():|  y|c", "a|@mine|def f():|  y|c", id="decorator"),
        pytest.param(
            "if a:|  b", "if a:|  b|if x:|  y", "if a:|  b|if x:|  y|else:|  z", id="else"
        ),
        pytest.param("[a]|x=1", "[a]|x=1|[b]|y=2", "[a]|x=1|[b]|y=2|z=3", id="section"),
        pytest.param("@auth|f():|  x|g():", "f():|  x|g():", "g():", id="decorated is gone"),
        pytest.param("a:|  x|b:|  y|  old", "a:|  x|b:|  y", "a:|  x", id="record is gone"),
        pytest.param("port=1|a|b", "a|b", "a|b|port=2", id="key set again"),
        pytest.param("a|x|old|x|b", "a|x|x|b", "a|x|x|x|b", id="two places"),
        pytest.param("m|a|b|c", "a|b|c|m", "a|b|c", id="moved, then deleted"),
    ],
)
def test_an_edit_that_was_touched_built_on_or_has_no_sure_place_conflicts(before, after, now):
    assert undo(lines(before), lines(after), lines(now)) is None


def test_a_conflict_names_the_line_in_the_file_as_it_is_now():
    with pytest.raises(Conflict, match=r"^changed since the step \(line 5\)$"):
        merge(b"a\nb\nstep\nd\n", b"x\ny\na\nb\nmine\nd\n", b"a\nb\nc\nd\n")


@pytest.mark.parametrize(
    ("before", "after", "now", "answer"),
    [
        (b"a\r\nb\r\n", b"a\r\nS\r\n", b"A\r\nS\r\n", b"A\r\nb\r\n"),
        (b"a\r\nb\nc\n", b"a\r\nS\nc\n", b"a\r\nS\nC\r\n", b"a\r\nb\nC\r\n"),
        (b"a\nb\n", b"a\nS\n", b"A\r\nS\r\n", b"A\r\nb\r\n"),
        (b"a\r\nb", b"a\r\nS", b"A\nS", b"A\nb"),
        (b"a\r\nb\r\n", b"a\nS\n", b"a\r\nS\r\nP\r\n", b"a\r\nb\r\nP\r\n"),
        (b"a\r\nb\r\n", b"a\nS\n", b"a\nS\nP\n", None),
        (b"a\nb", b"a\nS", b"a\nS\nP\n", b"a\nb\nP\n"),
        (b"a\nb", b"a\nb\nS\n", b"A\nb\nS\n", b"A\nb"),
        (b"a\nb", b"a\nb\nS\n", b"a\nb\nS\nP\n", b"a\nb\nP\n"),
        (b"a\nb\n", b"a\nb\nS", b"A\nb\nS", b"A\nb\n"),
        (b"a\nb\n", b"a\nb", b"A\nb", b"A\nb\n"),
        (b"a\nb\n", b"S\nb\n", b"S\nb\nP", b"a\nb\nP"),
        (b"", b"S\n", b"S\nP\n", b"P\n"),
        (b"a\nb\n", b"S\nb\n", BOM_UTF8 + b"S\nb\n", BOM_UTF8 + b"a\nb\n"),
        (BOM_UTF8 + b"a\nb\n", b"a\nS\n", b"P\na\nS\n", BOM_UTF8 + b"P\na\nb\n"),
        (b"\xff\na\x0c\rb\n", b"\xff\nS\n", b"\xfe\nS\n", b"\xfe\na\x0c\rb\n"),
        (b"a\nb\n", b"a\nS\n", b"\0\nS\n", None),
    ],
)
def test_line_endings_and_marks_belong_to_whoever_changed_them(before, after, now, answer):
    assert undo(before, after, now) == answer


def test_a_very_long_line_is_one_line():
    long = "x" * 2_000_000
    assert undo(f"{long}\nb\n", f"{long}\nS\n", f"{long}!\nS\n") == f"{long}!\nb\n"
    assert undo(f"a{long}\n", f"S{long}\n", f"S{long}!\n") is None


@pytest.mark.parametrize("size", [510_000, 4_420_000])
def test_one_url_goes_back_throughout_a_lock_file(size):
    before = lock_file(size)
    after = before.replace(b"registry.example", b"mirror.example")
    assert undo(before, after, after + b"// mine\n") == before + b"// mine\n"


@pytest.mark.parametrize("filler", [b"x" * MAX_BYTES, b"\n" * MAX_LINES], ids=["bytes", "lines"])
def test_a_file_over_a_limit_is_refused(filler):
    with pytest.raises(Conflict, match="too large to merge"):
        merge(b"S\nb\n" + filler, b"S\nB\n" + filler, b"a\nb\n" + filler)


@pytest.mark.slow
def test_merging_again_never_gives_a_third_text_and_no_new_line_is_lost():
    rng, merges = random.Random(1), 0
    pieces = [b"a\n", b"b\n", b"\n", b"  a\n", b"  k: 1\n", b"}\n", b"c\r\n", b"d", BOM_UTF8]

    def edited(text, new):
        at = rng.randint(0, len(text))
        return [*text[:at], *new, *text[at + rng.randrange(3) :]]

    for _ in range(10_000):
        before = rng.choices(pieces, k=rng.randrange(10))
        after = edited(before, rng.choices(pieces, k=rng.randrange(3)))
        now = edited(after, [*rng.choices(pieces, k=rng.randrange(2)), b"mine\n"])
        if (merged := undo(*map(b"".join, (before, after, now)))) is not None:
            assert merged.count(b"mine\n") == 1
            merges += 1
    assert merges > 3_000


def test_a_pair_is_sure_only_if_every_best_alignment_has_it():
    def best(one, other, i=0, j=0):
        every = {()}
        for x in range(i, len(one)):
            for y in range(j, len(other)):
                if one[x] == other[y]:
                    every |= {((x, y), *rest) for rest in best(one, other, x + 1, y + 1)}
        return {each for each in every if len(each) == max(map(len, every))}

    rng = random.Random(1)
    for _ in range(500):
        one, other = (rng.choices(range(4), k=rng.randrange(9)) for _ in range(2))
        assert set(sure_pairs(one, other)) == set.intersection(*map(set, best(one, other)))


def test_git_can_apply_a_diff(tmp_path):
    pairs = [("a\nb", "a\nc"), ("a", "a\nb\n"), ("", "é\r\n"), ("a\x0cb\n", ""), (None, "a\n")]
    for seed in range(60):
        made = history((Source, Yaml, Json)[seed % 3], random.Random(seed), by_hand=True)
        pairs.append((made.wanted.decode(), made.current.decode()))
    for size in (30_000, MAX_LINES + 1):
        pairs.append(("a\nb\n" * (size // 2 + 1), "b\n" + "a\nb\nb\n" * (size // 3)))
    for number, (old, _) in enumerate(pairs):
        if old is not None:
            (tmp_path / str(number)).write_bytes(old.encode())
    patch = "".join(text_diff(str(number), *pair) for number, pair in enumerate(pairs))

    subprocess.run(["git", "apply"], input=patch.encode(), cwd=tmp_path, check=True)

    for number, (_, new) in enumerate(pairs):
        assert (tmp_path / str(number)).read_bytes() == new.encode()


def test_a_diff_shows_only_what_changed_with_three_lines_around():
    old = "".join(f"{number}\n" for number in range(1, 21))
    assert text_diff("f", old, old) == ""
    assert text_diff("f", old, old.replace("\n9\n", "\nnine\n").removesuffix("\n")) == lines(
        "--- a/f|+++ b/f|@@ -6,7 +6,7 @@| 6| 7| 8|-9|+nine| 10| 11| 12"
        "|@@ -17,4 +17,4 @@| 17| 18| 19|-20|+20|\\ No newline at end of file"
    )
