"""The mechanisms that the families share."""

import pytest

from backout.compensations.kubernetes.objects import masked
from backout.compensations.shared.arguments import parse
from backout.compensations.shared.cloud import descriptions
from backout.compensations.shared.masking import mask_text
from backout.compensations.shared.renewed_ids import RenewedIds
from backout.compensations.shared.waiting import Wait
from backout.compensations.terraform.masking import Mask
from backout.model.text import listed
from backout.testing import scratch_context


def test_the_first_word_can_end_the_flags():
    argv = ["-dtvdata:/d", "--rm=false", "-e", "A=1", "--name", "web", "app", "-v", "x"]
    parsed = parse(argv, switches="-d -t --rm", interspersed=False)
    assert parsed.values("-v") == ["data:/d"]
    assert parsed.words == ["app", "-v", "x"]
    assert parsed.on("-t") and not parsed.on("--rm")
    assert parsed.without("-v --rm") == ["-d", "-t", "-e=A=1", "--name=web"]


@pytest.mark.parametrize("flag", ["-auto-approve=no", "-auto-approve=", "-auto_approve"])
def test_a_switch_that_terraform_would_reject_is_not_on(flag):
    parsed = parse([flag, "--var", "a=1"], valued="var", dashes="-")
    assert not parsed.on("auto-approve")
    assert parsed.without(()) == [flag, "-var=a=1"]


def test_a_long_list_says_how_many_it_leaves_out():
    assert listed("abcd") == "a, b, c, d"
    assert listed(range(2002), 2) == "0, 1 and 2,000 more"
    assert listed("abc", 2, "; ") == "a; b; and 1 more"


def test_a_wait_ends_with_the_first_good_reading_or_else_the_last():
    readings = iter([0, 0, 7, 8, 9])
    assert Wait(60, pauses=(0, 0)).until(readings.__next__) == 7
    assert Wait(0, pauses=(60, 60)).until(readings.__next__, lambda found: found == 9) == 8


def test_a_thing_keeps_every_id_that_it_has_had(tmp_path):
    blobs = scratch_context(tmp_path, {}).blobs
    blobs.remember("ids:second", "first")
    ids = RenewedIds(blobs, "ids:")
    ids.link("second", "other")
    ids.link("other", "second")
    assert ids.same("first", "other") and ids.same("second", "first")
    assert not ids.same("first", "stranger")


@pytest.mark.parametrize(
    "spec",
    [
        {"password": "hunter2"},
        {"passwords": ["hunter2"]},
        {"env": [{"name": "DB_PASSWORD", "value": "hunter2"}]},
    ],
)
def test_every_family_hides_a_value_that_is_named_as_a_secret(spec):
    spec = {"size": "large", **spec}
    found = {"apiVersion": "a.test/v1", "kind": "Widget", "metadata": {}, "spec": spec}
    for shown in (masked(found), Mask([], []).values("a.b", found), descriptions.shown(found)):
        assert "large" in str(shown) and "hunter2" not in str(shown)


def test_a_secret_that_starts_with_another_is_hidden_whole():
    said = 'bad: abcdef-rest, "two\\nlines", abc'
    secrets = ["abcdef", "abcdef-rest", "two\nlines", "abc"]
    assert mask_text(said, secrets, 6, "?") == 'bad: ?, "?", abc'
