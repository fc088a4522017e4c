"""The DNS records that point at a balancer or a distribution."""

import re
from collections.abc import Iterator

import jmespath
from botocore.exceptions import BotoCoreError, ClientError

from backout.compensations.aws import own_things
from backout.compensations.aws.account import Account
from backout.compensations.aws.resource import Key, Thing
from backout.compensations.aws.services import route53
from backout.compensations.aws.states import State
from backout.compensations.shared.masking import strings_in
from backout.model.change import Finding

_TARGETS = "[AliasTarget.DNSName, Type == 'CNAME' && ResourceRecords[].Value]"
_HOST = re.compile(r".*\.(?:amazonaws\.com(?:\.cn)?|cloudfront\.net)")
_REGION = re.compile(r"\.([a-z]{2,4}(?:-[a-z]+)+-\d)\.")


def plain_host(name: str) -> str:
    return name.lower().rstrip(".").removeprefix("dualstack.")


def records(account: Account) -> Iterator[tuple[Key, State]]:
    """Only those that point at an address of AWS's."""
    for zone in account.each("ListHostedZones", "HostedZones[].Id"):
        for record in route53.records_in(account, zone):
            if hosts := _hosts(record):
                yield route53.record_key(zone, record["Name"]), {"hosts": hosts}


def left_to_live_check(record: Thing, found: Finding) -> Finding:
    """A person puts a record back, so its recorded value would hold the task's thing for ever."""
    account, covered = record.account, set()
    values = (found.data.get("after") or {}).values()
    for host in {host for each in values if isinstance(each, dict) for host in _hosts(each)}:
        region = _REGION.search(host)
        maker = account.at("elbv2", region[1]) if region else account.at("cloudfront")
        if own_things.is_made(maker, host):
            blobs, name = account.context.blobs, _noted(account, host)
            others = [key for key in blobs.recall(name) or () if key != record.key]
            blobs.remember(name, [*others, record.key])
            covered.add(f"aws:{host}")
    uses = tuple(name for name in found.ties.uses if name not in covered)
    return found.tied(found.ties.model_copy(update={"uses": uses}))


def still_pointing(account: Account, host: str) -> Iterator[Thing]:
    """Those of `left_to_live_check`. Unlike others, they count unless they are seen to differ."""
    for key in account.context.blobs.recall(_noted(account, host)) or ():
        record = route53.RECORD.thing(account.at("route53"), key)
        try:
            if not any(
                host in _hosts(each) for each in (route53.RECORD.read(record) or {}).values()
            ):
                continue
        except (BotoCoreError, ClientError):
            pass
        yield record


def _hosts(record: State) -> list[str]:
    targets = map(plain_host, strings_in(jmespath.search(_TARGETS, record)))
    return list(filter(_HOST.fullmatch, targets))


def _noted(account: Account, host: str) -> str:
    return f"aws:pointed:{account.id}:{host}"
