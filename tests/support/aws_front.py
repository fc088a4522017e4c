"""A proxy in front of moto that behaves as AWS does where moto is instant or lenient.

Each behaviour names its source. "botocore" is the documentation in botocore's model of the call.
It runs in moto's process, which saves a second trip for each request. `Moto.behave` sets it up.
The tests' own clients go straight through, so they always see the true state.
"""

import json
import math
import re
import time
from collections import Counter
from dataclasses import dataclass
from functools import cache, cached_property
from typing import NamedTuple
from urllib.parse import parse_qsl, quote, unquote
from xml.etree import ElementTree

import boto3
from botocore.config import Config

ONLOOKER = "onlooker"
"""In the user agent of the tests' own clients."""
_CODE_HOST = re.compile(rb"\w+://(awslambda-[\w-]+)\.s3[\w.-]+")
_READ = re.compile(r"(Batch)?(Describe|Get|List|Scan|Query|Filter|Lookup)|GET |HEAD ")


@dataclass(frozen=True)
class Behaviour:
    strict: bool = False
    """AWS's refusals, its changing order of lists, and its way to other accounts."""
    late_reads: int = 0
    """After a write, each read is answered this many times as it was before.
    botocore, SetQueueAttributes: a change takes up to 60 seconds to propagate. DescribeTable: it
    is eventually consistent. IAM's and EC2's guides say so of all their reads."""
    late_seconds: float = 0
    """The same, for a time."""
    late_services: list | None = None
    """Those whose reads are late, if not all."""
    settling: float = 0
    """Seconds for which `_TOO_SOON` holds."""
    throttled: int = 0
    """So many attempts at each write are throttled.
    botocore/retries/standard.py lists the codes."""


class Answer(NamedTuple):
    status: int
    headers: dict
    body: bytes


@dataclass
class Request:
    environ: dict
    body: bytes

    @cached_property
    def scope(self):
        """The region and the service that it is signed for."""
        signed = self.environ.get("HTTP_AUTHORIZATION", "")
        found = re.search(r"/([^/]*)/([^/]*)/aws4_request", signed)
        return found.groups() if found else ("", "")

    @property
    def service(self):
        return self.scope[1]

    @property
    def path(self):
        return unquote(self.environ["PATH_INFO"])

    @cached_property
    def params(self):
        kind = self.environ.get("CONTENT_TYPE", "")
        if self.service != "s3" and "urlencoded" in kind:
            return dict(parse_qsl(self.body.decode()))
        is_json = self.service != "s3" and self.body.startswith(b"{")
        try:
            return json.loads(self.body) if is_json else {}
        except ValueError:
            return {}

    @cached_property
    def operation(self):
        """Its name, or for a REST service the method and the path."""
        target = self.environ.get("HTTP_X_AMZ_TARGET", "").rpartition(".")[2]
        in_path = re.fullmatch(r"/service/\w+/operation/(\w+)", self.path)
        action = self.params.get("Action") if "Version" in self.params else None
        rest = f"{self.environ['REQUEST_METHOD']} {self.path}"
        return target or (in_path and in_path[1]) or action or rest

    @property
    def identity(self):
        return self.scope, self.operation, self.environ["QUERY_STRING"], self.body

    def refused(self, code, message, status=400):
        if "urlencoded" not in self.environ.get("CONTENT_TYPE", "") and self.service != "s3":
            body = json.dumps({"__type": code, "message": message})
            return Answer(status, {"X-Amzn-ErrorType": code}, body.encode())
        error = f"<Error><Code>{code}</Code><Message>{message}</Message></Error>"
        wrapped = {"s3": error, "ec2": f"<Response><Errors>{error}</Errors></Response>"}
        body = wrapped.get(self.service, f"<ErrorResponse>{error}</ErrorResponse>")
        return Answer(status, {}, body.encode())


class Front:
    def __init__(self, moto, url):
        self.moto, self.url, self.writes = moto, url, 0
        self.start_afresh()

    def start_afresh(self):
        self.behaviour, self.written = Behaviour(), []
        self.reads, self.stale, self.done_at, self.asked = {}, {}, {}, Counter()

    def answer(self, request):
        if request.path == "/front-api/behave":
            self.behaviour = Behaviour(**request.params)
            return Answer(200, {}, b"")
        if request.path == "/front-api/writes":
            return Answer(200, {}, str(self.writes).encode())
        if request.path == "/front-api/written":
            return Answer(200, {}, json.dumps(self.written).encode())
        if request.path == "/moto-api/reset":
            self.start_afresh()
        reads = bool(_READ.match(request.operation))
        if ONLOOKER in request.environ.get("HTTP_USER_AGENT", "") or not request.service:
            answer = self.moto(request)
        else:
            if self.behaviour.strict and (owner := _owner(request)):
                request.environ["HTTP_X_MOTO_ACCOUNT_ID"] = owner
            self.asked[request.identity] += 1
            answer = self.read(request) if reads else self.write(request)
        self.writes += not reads
        if not reads and request.service and answer.status < 300:
            self.written.append(f"{request.service} {request.operation}")
        if request.service == "lambda":
            # moto names a place for a function's code on Amazon's domain, and means its own S3.
            body = _CODE_HOST.sub(self.url.encode() + rb"/\1", answer.body)
            answer = answer._replace(body=body)
        return answer

    def read(self, request):
        name, how = request.identity, self.behaviour
        self.reads[name], answer = request, self.current(name, request, self.asked[name])
        return _reordered(answer) if how.strict and self.asked[name] % 2 == 0 else answer

    def current(self, name, request, number=math.inf):
        how, (old, since, asked) = self.behaviour, self.stale.get(name, (None, 0, 0))
        late = number <= asked + how.late_reads or time.time() < since + how.late_seconds
        return old if old and late and not _is_consistent(request) else self.moto(request)

    def write(self, request):
        how, call = self.behaviour, f"{request.service} {request.operation}"
        if self.asked[request.identity] % (how.throttled + 1):
            codes = {"ec2": ("RequestLimitExceeded", 503), "s3": ("SlowDown", 503)}
            code, status = codes.get(request.service, ("ThrottlingException", 400))
            return request.refused(code, "Rate exceeded", status)
        if how.strict and call in _REFUSALS:
            client = _client(self.url, *request.scope)
            if refusal := _REFUSALS[call](request.params, client):
                return request.refused(*refusal)
        for earlier, pattern, *refusal in _TOO_SOON:
            if (
                re.match(pattern, call)
                and time.time() < self.done_at.get(earlier, 0) + how.settling
            ):
                return request.refused(*refusal)
        # Only a read that has been made once can be late.
        chosen = request.service in (how.late_services or [request.service])
        known = list(self.reads.items()) if chosen and (how.late_reads or how.late_seconds) else []
        before = {
            name: self.current(name, read) for name, read in known if name[0] == request.scope
        }
        answer = self.moto(request)
        if answer.status < 300:
            self.done_at[call] = now = time.time()
            self.stale |= {name: (old, now, self.asked[name]) for name, old in before.items()}
        return answer


@cache
def _client(url, region, service):
    config = Config(user_agent_extra=ONLOOKER, proxies={})
    return boto3.Session("front", "front", region_name=region).client(
        service, endpoint_url=url, config=config
    )


def _is_consistent(request):
    """S3's guide, "Amazon S3 data consistency model": objects are, a bucket's settings are not."""
    an_object = request.service == "s3" and "/" in request.path.strip("/")
    return an_object or request.params.get("ConsistentRead")


def _owner(request):
    """The account that a call names. botocore: ECR's registryId, and the ARNs that Lambda's
    FunctionName, DynamoDB's TableName and EventBridge's EventBusName may be."""
    names = [request.params.get(name) for name in ("TableName", "EventBusName")]
    names += [request.path] * (request.service == "lambda")
    found = re.search(r"(\d{12}):(?:function|table|event-bus)", str(names))
    return request.params.get("registryId") or (found and found[1])


def _without_a_word_on_a_snapshot(params, rds):
    """botocore, SkipFinalSnapshot: if it is not enabled, FinalDBSnapshotIdentifier must be given.
    A member of a cluster has no snapshot of its own."""
    if params.get("SkipFinalSnapshot") == "true" or "FinalDBSnapshotIdentifier" in params:
        return None
    for each in rds.describe_db_instances()["DBInstances"]:
        named = each["DBInstanceIdentifier"] == params["DBInstanceIdentifier"]
        if named and not each.get("DBClusterIdentifier"):
            return "InvalidParameterCombination", "FinalDBSnapshotIdentifier is required."
    return None


def _back_to_standard(params, ssm):
    """botocore, PutParameter's Tier: an advanced parameter cannot revert to a standard one."""
    named = [{"Key": "Name", "Values": [params["Name"]]}]
    found = ssm.describe_parameters(ParameterFilters=named)["Parameters"]
    if params.get("Tier") == "Standard" and found and found[0].get("Tier") == "Advanced":
        return "ValidationException", "You can't downgrade a parameter from the advanced tier."
    return None


def _no_current_version(params, _):
    """Terraform's aws_secretsmanager_secret_version: AWSCURRENT can be moved, and not removed."""
    if params["VersionStage"] == "AWSCURRENT" and "MoveToVersionId" not in params:
        return "InvalidParameterException", "You can only move staging label AWSCURRENT."
    return None


def _dry_run(params, _):
    """botocore, DryRun: the answer is DryRunOperation. moto carries these out."""
    if params.get("DryRun") == "true":
        return "DryRunOperation", "Request would have succeeded, but DryRun flag is set.", 412
    return None


_REFUSALS = {
    "rds DeleteDBInstance": _without_a_word_on_a_snapshot,
    "ssm PutParameter": _back_to_standard,
    "secretsmanager UpdateSecretVersionStage": _no_current_version,
    **{f"ec2 Delete{thing}": _dry_run for thing in ("Vpc", "Subnet", "RouteTable")},
}

_TOO_SOON = [
    # botocore, DeleteQueue: wait 60 seconds before creating a queue with the same name.
    (
        "sqs DeleteQueue",
        "sqs CreateQueue",
        "AWS.SimpleQueueService.QueueDeletedRecently",
        "You must wait 60 seconds after deleting a queue before you can create another.",
    ),
    # Terraform's provider retries these: internal/service/lambda/function.go,
    (
        "iam CreateRole",
        r"lambda (POST /[\d-]+/functions/?$|PUT .*/configuration)",
        "InvalidParameterValueException",
        "The role defined for the function cannot be assumed by Lambda.",
    ),
    # and internal/service/ec2/vpc_security_group.go.
    (
        "ec2 TerminateInstances",
        "ec2 DeleteSecurityGroup",
        "DependencyViolation",
        "The resource has a dependent object",
    ),
]

_SETS = re.compile(
    "tags|tagset|taglist|targets|attachedpolicies|policynames|ippermissions(egress)?|ipranges"
    "|groupset|routeset|subnets|subnetids|securitygroups|securitygroupids|vpcsecuritygroups",
    re.I,
)
"""Terraform's provider declares these as sets or maps, since AWS keeps no order in them."""
_PRINCIPALS = re.compile(r'(\\*"(?:AWS|Service)\\*": ?\[)([^\]]*)\]')
"""Terraform's provider compares policies with awspolicyequivalence, since AWS reorders these."""


def _reordered(answer):
    """With each list that has no order reversed."""
    kind = next((v for n, v in answer.headers.items() if n.lower() == "content-type"), "")
    stored = any(name.lower() == "etag" for name in answer.headers)
    if answer.status != 200 or stored or "cbor" in kind:
        return answer
    if answer.body.startswith(b"{"):
        parsed = json.loads(answer.body, object_hook=_reversed_sets)
        return answer._replace(body=_reversed_principals(json.dumps(parsed)).encode())
    if not answer.body.startswith(b"<"):
        return answer
    root = ElementTree.fromstring(answer.body)
    for element in root.iter():
        element.tag = element.tag.rpartition("}")[2]
        if _SETS.fullmatch(element.tag):
            element[:] = reversed(element)
        if element.text and element.text.startswith("%7B"):
            element.text = quote(_reversed_principals(unquote(element.text)))
        elif element.text:
            element.text = _reversed_principals(element.text)
    return answer._replace(body=ElementTree.tostring(root))


def _reversed_sets(found):
    return {n: v[::-1] if type(v) is list and _SETS.fullmatch(n) else v for n, v in found.items()}


def _reversed_principals(text):
    return _PRINCIPALS.sub(lambda m: f"{m[1]}{','.join(m[2].split(',')[::-1])}]", text)
