"""What a bucket's new lifecycle rules will delete that its old ones would not."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import jmespath

from backout.compensations.aws.resource import Thing
from backout.compensations.aws.states import State, present

_TERMS = {
    "days": "Expiration.Days",
    "date": "Expiration.Date",
    "noncurrent": "NoncurrentVersionExpiration.NoncurrentDays",
}


class _Expiry(NamedTuple):
    term: str
    when: Any
    prefix: str
    conditions: State
    """Tags, sizes, and how many versions are spared."""

    def includes(self, other: "_Expiry") -> bool:
        if self.term != other.term or not other.prefix.startswith(self.prefix):
            return False
        sooner = self.when == other.when if self.term == "date" else self.when <= other.when
        return bool(sooner) and self.conditions in ({}, other.conditions)


def _expiries(setting: State | None) -> Iterator[_Expiry]:
    for rule in jmespath.search("LifecycleConfiguration.Rules[?Status=='Enabled']", setting) or ():
        chosen = dict(jmespath.search("Filter.And || Filter", rule) or {})
        prefix = chosen.pop("Prefix", None) or rule.get("Prefix") or ""
        spared = jmespath.search("NoncurrentVersionExpiration.NewerNoncurrentVersions", rule)
        for term, path in _TERMS.items():
            if (when := jmespath.search(path, rule)) is not None:
                conditions = {**chosen, "spared": spared if term == "noncurrent" else None}
                yield _Expiry(term, when, prefix, present(conditions))


def _sooner(before: State | None, after: State | None) -> list[_Expiry]:
    old = list(_expiries(before))
    return [new for new in _expiries(after) if not any(each.includes(new) for each in old)]


def objects_lost(bucket: Thing, _operation: str, params: State, before: State) -> str | None:
    """Tags and sizes are not looked at, so a rule counts for all that is under its prefix."""
    for new in _sooner(before, params):
        old_only = new.term == "noncurrent"
        page = bucket.get("ListObjectVersions" if old_only else "ListObjectsV2", Prefix=new.prefix)
        path = "IsTruncated || Versions[?!IsLatest]" if old_only else "Contents"
        if jmespath.search(path, page):
            what = "earlier versions" if old_only else "objects"
            when = f"from {new.when}" if new.term == "date" else f"at {new.when} days old"
            return f"the {what} that it expires in s3://{bucket.first}/{new.prefix}, {when}"
    return None


def caveats(before: State | None, after: State | None) -> Iterator[str]:
    if _sooner(before, after):
        yield "What expired under the new rules stays lost."
