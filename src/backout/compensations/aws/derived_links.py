"""Works out the opposite of a call that ties two things together, or parts them."""

import re
from collections.abc import Iterator
from dataclasses import dataclass

from backout.compensations.aws.account import members_of, required_of, service_model
from backout.compensations.aws.readers import Reader
from backout.compensations.aws.resource import ApiCall, Thing, call
from backout.compensations.aws.spelling import is_secret, parts_of, stem
from backout.compensations.aws.states import State
from backout.compensations.aws.updates import Json, Update
from backout.compensations.shared.masking import strings_in

_PAIRS = (
    ("Attach{}", "Detach{}"),
    ("Associate{}", "Disassociate{}"),
    ("Add{}To{}", "Remove{}From{}"),
)


@dataclass(frozen=True, kw_only=True)
class Link(Update):
    form: str = "link"
    attach: str
    detach: str
    end: str
    """The name that the read lists while the two are tied."""

    @property
    def subject(self) -> str:
        return parts_of(self.attach)[2]

    @property
    def noun(self) -> str:
        return f"link of {super().noun}"

    def state(self, response: Json | None) -> State | None:
        return None if response is None else {"attached": self.end in strings_in(response)}

    def calls(self, thing: Thing, now: State, wanted: State) -> Iterator[ApiCall]:
        yield call(self.attach if wanted["attached"] else self.detach, **thing.key)

    def doubt(self, params: Json, before: Json) -> str | None:
        # The read may be of another kind of tie, so this does not prove that nothing changes.
        known = self.has_arrived(params, before, before)
        return "It seems to have been so before the call." if known else None

    def has_arrived(self, params: Json, before: Json, after: Json) -> bool:
        return self.state(after) == {"attached": self.operation == self.attach}


def link_for(service: str, operation: str, params: Json) -> Link | None:
    """Only where the opposite takes the same names and nothing else, so that no option is lost."""
    operations, prefix = service_model(service).operation_names, parts_of(operation)[0]
    if len(params) < 2 or any(is_secret(n) or not isinstance(v, str) for n, v in params.items()):
        return None
    for pair in _PAIRS:
        matches = (re.fullmatch(prefix + each.replace("{}", r"(\w+)"), operation) for each in pair)
        if not (found := next(filter(None, matches), None)):
            continue
        attach, detach = (prefix + each.format(*found.groups()) for each in pair)
        if not {attach, detach} <= set(operations):
            continue
        opposite = members_of(service, detach if operation == attach else attach)
        if opposite.keys() == params.keys():
            for read, end in _lists(service, params):
                takes = {name: name for name in params if name != end}
                return Link(
                    service=service,
                    operation=operation,
                    reader=vars(Reader(read, takes, also=[end])),
                    key=sorted(params),
                    attach=attach,
                    detach=detach,
                    end=params[end],
                )
    return None


def _lists(service: str, params: Json) -> Iterator[tuple[str, str]]:
    """The calls that take all parameters but one, and list what that one names."""
    for read in sorted(service_model(service).operation_names, key=len):
        _, verb, noun = parts_of(read)
        for end in params if verb == "List" else ():
            others = params.keys() - {end}
            if (
                stem(end)
                and stem(end) in noun.lower()
                and set(required_of(service, read)) == others
            ):
                yield read, end
