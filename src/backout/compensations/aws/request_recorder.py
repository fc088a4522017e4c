"""Lists a write that was seen only as a signed HTTP request, as those of Node's SDK are."""

import re
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import Any

from botocore.exceptions import BotoCoreError

from backout.compensations.aws import uncovered
from backout.compensations.aws.account import service_model
from backout.compensations.aws.commands import cli_words
from backout.compensations.context import Context
from backout.compensations.manual import manual
from backout.compensations.recorder import Call, Intent, Outcome, Recorder
from backout.local.startup.aws import is_read
from backout.model.change import Finding
from backout.model.text import one_line, redact, shorten

_WHY = (
    "Backout saves nothing before a call of Node's AWS SDK, so it has no undo. The program may "
    "have repeated it, also on other things."
)
_NAMED_IN_PATH = re.compile(r"/service/\w+/operation/(\w+)")
_S3_HOST = re.compile(r".\.s3[.-]")


class RequestRecorder(Recorder):
    tool = "aws-request"

    def prepare(self, call: Call, context: Context) -> Intent | None:
        request = call.data
        service, operation = _operation(request)
        if is_read(service, operation or "Unknown"):
            return None
        words = cli_words(service, operation or request["method"].title())
        sent = f"{request['method']} {request['host']}{request['path']}"
        return Intent(
            summary=shorten(one_line(" ".join(words)), 200),
            saved={
                "service": service,
                "operation": operation,
                "request": shorten(redact(sent), 1000),
            },
        )

    def settle(self, intent: Intent, outcome: Outcome, context: Context) -> Sequence[Finding]:
        saved = intent.saved
        unsure = "" if outcome.exit_code == 0 else " It may not have taken effect."
        item = manual(
            f"{intent.summary} from Node",
            _WHY + unsure,
            reversibility=uncovered.reversibility_of(
                saved.get("service", ""), saved["operation"], {}
            ),
            details=saved["request"],
        )
        return [item]


def _operation(request: Mapping[str, Any]) -> tuple[str, str]:
    """boto3's names for the service and, if it can be told, the operation."""
    signed_as, path = request["service"], request["path"]
    in_path = _NAMED_IN_PATH.fullmatch(path)
    if operation := request.get("operation") or (in_path and in_path[1]):
        return signed_as, operation
    if signed_as == "s3" and _S3_HOST.search(request["host"]):
        path = f"/bucket{path}"
    routes = []
    for service in (signed_as, f"{signed_as}v2", f"{signed_as}-runtime"):
        with suppress(BotoCoreError):
            model = service_model(service)
            for name in model.operation_names:
                http = model.operation_model(name).http
                route = _route(http)
                if http["method"] == request["method"] and _leads(route, path, request["query"]):
                    routes.append((len(route), service, name))
    # The longest route is the most specific. Of several that share it, as PutObject and
    # CopyObject do, only the one that is named after the method is a fair guess.
    best = [route for route in routes if route[0] == max(routes)[0]]
    if len(best) > 1:
        best = [route for route in best if route[2].startswith(request["method"].title())]
    return best[0][1:] if len(best) == 1 else (signed_as, "")


def _route(http: Mapping[str, str]) -> str:
    """botocore cuts the bucket out of an S3 operation's model, once this process has called it."""
    return ("/{Bucket}" if "authPath" in http else "") + http["requestUri"]


def _leads(route: str, path: str, query: Sequence[str]) -> bool:
    template, _, required = route.partition("?")
    parts = (
        ".+" if part.endswith("+}") else "[^/]+" if part.startswith("{") else re.escape(part)
        for part in template.rstrip("/").split("/")
    )
    names = {each.partition("=")[0] for each in required.split("&") if each}
    return names <= set(query) and bool(re.fullmatch("/".join(parts), path.rstrip("/")))
