"""The listeners of load balancers, and their rules."""

import json
from collections.abc import Iterator
from typing import Any

from backout.compensations.aws.account import Account
from backout.compensations.aws.elb import arn_title, attributes, children, describe, elb_tags
from backout.compensations.aws.parts import links
from backout.compensations.aws.resource import (
    ApiCall,
    AssignedId,
    Contents,
    Key,
    Resource,
    Thing,
    call,
    on,
)
from backout.compensations.aws.states import State, changed_entries, differences, present, revealed

_NEW_ARN = "It comes back with a new ARN."


def _actions(described: list[State]) -> list[State]:
    """In a fixed order, and in a form that can be written back."""
    for action in described:
        if oidc := action.get("AuthenticateOidcConfig"):
            oidc.pop("ClientSecret", None)
            oidc["UseExistingClientSecret"] = True
        if groups := action.get("ForwardConfig", {}).get("TargetGroups"):
            # Without its last id, an ARN sorts as it did before the group was recreated.
            groups.sort(key=lambda group: group["TargetGroupArn"].rpartition("/")[0])
    return sorted(map(present, described), key=lambda action: action.get("Order", 0))


def _secret_lost(
    _thing: Thing, operation: str, params: dict[str, Any], before: State
) -> str | None:
    def keeps_secret(settings: State) -> bool:
        actions = settings.get("Actions") or settings.get("DefaultActions") or ()
        return any(
            a.get("AuthenticateOidcConfig", {}).get("UseExistingClientSecret") for a in actions
        )

    replaces = operation.startswith("Delete") or params.keys() & {"Actions", "DefaultActions"}
    lost = replaces and keeps_secret(before) and not keeps_secret(params)
    return "its OIDC client secret, which AWS never shows" if lost else None


def _condition(described: State) -> State:
    """AWS gives the values of a host or a path in two forms, and takes only one."""
    configs = [each for name, each in described.items() if name.endswith("Config")]
    for config in configs:
        config.get("Values", []).sort(key=str)
    short = ("Values", "RegexValues") if configs else ()
    return present({name: value for name, value in described.items() if name not in short})


def listener_of(rule: str) -> str:
    return rule.replace(":listener-rule/", ":listener/").rpartition("/")[0]


def _read_rule(thing: Thing) -> State | None:
    found = describe(thing, "Rule")
    if not found or found["IsDefault"]:
        return None
    conditions = map(_condition, found["Conditions"])
    return present(
        {
            "ListenerArn": listener_of(thing.first),
            "Conditions": sorted(conditions, key=lambda each: json.dumps(each, sort_keys=True)),
            "Actions": _actions(found["Actions"]),
            "Transforms": found.get("Transforms"),
            "_Priority": int(found["Priority"]),
        }
    )


def _update_rule(thing: Thing, now: State, wanted: State) -> list[ApiCall]:
    removed, changed = differences(now, wanted)
    return [thing.api("ModifyRule", **changed, ResetTransforms="Transforms" in removed or None)]


def _rules_of_listener(account: Account, params: dict[str, Any]) -> list[Key]:
    path = "Rules[?!IsDefault].{RuleArn: RuleArn}"
    return account.get("DescribeRules", path, ListenerArn=params.get("ListenerArn")) or []


RULE = Resource(
    name="elbv2-rule",
    noun="listener rule",
    service="elbv2",
    key=("RuleArn",),
    title=arn_title,
    read=_read_rule,
    creates={"CreateRule": AssignedId("Rules[0].RuleArn", earlier=_rules_of_listener)},
    updates=on("ModifyRule"),
    deletes={"DeleteRule": None, "DeleteListener": _rules_of_listener},
    create=lambda t, s: [call("CreateRule", **t.inputs("CreateRule", revealed(s)))],
    update=_update_rule,
    delete=lambda t, _: [t.api("DeleteRule")],
    parts=(elb_tags("RuleArn", "listener-rule"),),
    part_of=lambda _, s: [s["ListenerArn"]],
    harm=_secret_lost,
    lost=_NEW_ARN,
)


def _read_order(thing: Thing) -> State | None:
    found = thing.get("DescribeRules", "Rules[?!IsDefault].[RuleArn, Priority]")
    return None if found is None else {rule: int(priority) for rule, priority in found}


def _reorder(_thing: Thing, now: State, wanted: State) -> list[ApiCall]:
    moved = differences(now, wanted)[1].items()
    order = [{"RuleArn": rule, "Priority": priority} for rule, priority in moved if rule in now]
    return [call("SetRulePriorities", RulePriorities=order)] if order else []


ORDER = Resource(
    # A row of its own, since two rules can swap their priorities only in one call.
    name="elbv2-rule-order",
    noun="order of rules in listener",
    service="elbv2",
    key=("ListenerArn",),
    title=arn_title,
    read=_read_order,
    updates={
        "SetRulePriorities": lambda _account, params: [
            {"ListenerArn": listener_of(each.get("RuleArn", ""))}
            for each in params.get("RulePriorities", ())
        ]
    },
    update=_reorder,
    part_of=lambda t, _: [t.first],
)


def _read_listener(thing: Thing) -> State | None:
    if not (found := describe(thing, "Listener")):
        return None
    mutual = found.get("MutualAuthentication", {})
    mutual.pop("TrustStoreAssociationStatus", None)
    found |= {
        "DefaultActions": _actions(found["DefaultActions"]),
        "Certificates": [
            {"CertificateArn": c["CertificateArn"]} for c in found.get("Certificates", ())[:1]
        ],
        "MutualAuthentication": mutual if mutual.get("Mode", "off") != "off" else None,
        "AlpnPolicy": [each for each in found.get("AlpnPolicy", ()) if each != "None"],
    }
    return present(thing.inputs("CreateListener", found))


def _update_listener(thing: Thing, now: State, wanted: State) -> Iterator[ApiCall]:
    """A protocol without TLS removes the settings of TLS by itself."""
    unset = {"MutualAuthentication": {"Mode": "off"}, "AlpnPolicy": ["None"]}
    whole = (unset if "Certificates" in wanted else {}) | wanted
    yield thing.api("ModifyListener", **{n: whole.get(n) for n in changed_entries(now, wanted)})


def _certificate(operation: str, thing: Thing, arn: str) -> ApiCall:
    return thing.api(operation, Certificates=[{"CertificateArn": arn}])


def _more_certificates(thing: Thing) -> list[str] | None:
    if not (describe(thing, "Listener") or {}).get("Certificates"):
        return None
    path = "Certificates[?!IsDefault].CertificateArn"
    return list(thing.get("DescribeListenerCertificates", path) or ())


def _listeners_of_balancer(account: Account, params: dict[str, Any]) -> list[Key]:
    """Creating one that exists, with the same settings, succeeds and returns it."""
    path, balancer = "Listeners[].{ListenerArn: ListenerArn}", params.get("LoadBalancerArn")
    return account.get("DescribeListeners", path, LoadBalancerArn=balancer) or []


LISTENER = Resource(
    name="elbv2-listener",
    noun="listener",
    service="elbv2",
    key=("ListenerArn",),
    title=arn_title,
    read=_read_listener,
    creates={
        "CreateListener": AssignedId("Listeners[0].ListenerArn", earlier=_listeners_of_balancer)
    },
    updates=on("ModifyListener"),
    deletes=on("DeleteListener"),
    create=lambda _, s: [call("CreateListener", **s)],
    update=_update_listener,
    delete=lambda t, _: [t.api("DeleteListener")],
    contents=Contents("rule", lambda t: children(t, RULE, "Rules", "Priority"), deleted_too=True),
    parts=(
        links(
            "certificates",
            _more_certificates,
            lambda t, arn: _certificate("AddListenerCertificates", t, arn),
            lambda t, arn: _certificate("RemoveListenerCertificates", t, arn),
            on("AddListenerCertificates", "RemoveListenerCertificates"),
        ),
        attributes("Listener"),
        elb_tags("ListenerArn", "listener"),
    ),
    part_of=lambda _, s: [s["LoadBalancerArn"]],
    harm=_secret_lost,
    lost=_NEW_ARN,
)

# A listener's rules are recorded as deleted before it is, so that they come back after it.
RESOURCES = [RULE, ORDER, LISTENER]
