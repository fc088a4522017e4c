"""Task files: as people save them, and with the mistakes that people make."""

import json
import random

import pytest

from backout import BadInput
from backout.model.reading import read_task_file
from tests.support.trees import tree

SAMPLE = """\
title: Prix café
steps:
  - write: {path: menü/naïve.txt, content: "€ 3\\n"}
  - shell: |
      echo one > a
      echo two >> a
  - aws: {service: iam, operation: x, params: {Version: 2012-10-17}}
"""


@pytest.mark.parametrize(
    "saved",
    [
        SAMPLE.encode("utf-8-sig"),
        SAMPLE.replace("\n", "\r\n").encode(),
        SAMPLE.replace("\n", "\r\n").encode("utf-16"),
        f"---\n# a comment\n{SAMPLE}\n\n".encode(),
    ],
    ids=["bom", "crlf", "utf-16", "marker"],
)
def test_how_it_was_saved_changes_nothing(tmp_path, saved):
    (tmp_path / "plain.yaml").write_text(SAMPLE)
    (tmp_path / "tâche.yaml").write_bytes(saved)
    spec = read_task_file(tmp_path / "tâche.yaml")
    assert spec == read_task_file(tmp_path / "plain.yaml")
    assert spec.steps[2].aws.params == {"Version": "2012-10-17"}


def test_json_may_have_tabs_and_surrogate_pairs(tmp_path):
    (tmp_path / "t.json").write_text(json.dumps({"title": "🙂", "workspace": "sub"}, indent="\t"))
    spec = read_task_file(tmp_path / "t.json")
    assert (spec.title, spec.workspace) == ("🙂", str(tmp_path / "sub"))


BOMB = "a: &a [x, x]\n" + "".join(
    f"{'a' * (n + 1)}: &{'a' * (n + 1)} [{f'*{chr(97) * n}, ' * 9}]\n" for n in range(1, 12)
)


@pytest.mark.parametrize(
    ("content", "complaint"),
    [
        ("title: x\nstep: []", "t.yaml:2: step: unknown key"),
        (
            "steps:\n  - shell: ok\n  - write: {path: a}",
            r"t.yaml:3: steps\[2\].write.content: this key is required",
        ),
        ("steps:\n  - shell: true", "t.yaml:2: .*put it in quotes"),
        ("steps:\n  - shell: a\n    remove: {path: b}", "t.yaml:2: .*exactly one of"),
        ("steps: []\nsteps: []", "t.yaml:2:1: the key steps appears twice"),
        ("title: x\nsteps: [\n", r"t.yaml:3:\d+: "),
        ('{\n"steps": [\n{"shel": "x"}]}', r"t.yaml:3: steps\[1\].shel: unknown key"),
        ("- shell: x", "t.yaml:1: expected keys and values"),
        ("title: !!python/object/apply:os.getcwd []", "t.yaml:1:8: could not determine"),
        ("title: caf\udce9", "t.yaml:1: this is not UTF-8"),
        ("steps: " + "[" * 100_000, "nested deeper than the limit|nesting depth"),
        (BOMB, "too large once its aliases"),
        ("a: &a [*a]", "too large once its aliases"),
        ("#" * (9 << 20), "over the limit of 8 MiB"),
        ("steps: [" + "{shell: x}," * 10_001 + "]", "at most 10000"),
    ],
    ids=lambda value: ascii(value[:24]),
)
def test_a_mistake_is_named_with_its_place(tmp_path, content, complaint):
    (tmp_path / "t.yaml").write_text(content, errors="surrogateescape")
    with pytest.raises(BadInput, match=complaint):
        read_task_file(tmp_path / "t.yaml")


def test_no_mangling_gets_past_a_clear_refusal(tmp_path):
    rng, refused = random.Random(2), 0
    pieces = [
        *(bytes([b]) for b in b"{}[]:,-&*!|>'\"#%\t\n\0\xff?"),
        b"<<: ",
        b"!!int ",
        b"!!timestamp ",
        b"!!binary ",
        b"!!set ",
        b"!!bool ",
        b"\\ud800",
        b"\\0",
    ]
    for _ in range(2000):
        data = bytearray(
            rng.choice([SAMPLE.encode(), b'{"workspace": "a", "steps": [{"shell": "x"}]}'])
        )
        for _ in range(rng.randint(1, 4)):
            at = rng.randrange(len(data))
            data[at : at + rng.randrange(3)] = rng.choice(pieces)
        (tmp_path / "t.yaml").write_bytes(data)
        try:
            read_task_file(tmp_path / "t.yaml")
        except BadInput as error:
            assert "t.yaml" in str(error)
            refused += 1
    assert 500 < refused < 2000


def test_a_bad_file_runs_nothing_and_a_failed_step_stops_a_good_one(backout):
    file = backout.workspace.parent / "t.yaml"
    first = "workspace: workspace\nsteps:\n  - shell: echo $MINE > a\n"
    for bad in ("  - write: {path: ../out, content: x}", "  - wrote: {}"):
        file.write_text(first + bad)
        assert "steps[2]" in backout("submit", file, "--wait", expect=2).stderr
    assert tree(backout.workspace) == {}

    file.write_text(first + "  - shell: exit 4\n  - shell: touch never")
    ledger = backout.using(MINE="yes").json("submit", file, "--wait", expect=1)
    assert [step["state"] for step in ledger["steps"]] == ["done", "failed"]
    assert ledger["never_ran"] == [{"position": 3, "summary": "touch never"}]
    assert tree(backout.workspace) == {"a": ("-rw-r--r--", b"yes\n")}

    file.write_text(first)
    assert backout.json("submit", file, "--wait")["state"] == "finished"
