from dataclasses import dataclass


@dataclass(frozen=True)
class Case:
    service: str
    call: tuple
    given: tuple = ()
    drift: tuple | None = None
    """`$new` in it is the first value of the changed thing's key."""
    note: str = ""

    @property
    def name(self):
        return "-".join(filter(None, [self.service, self.call[0], self.note]))


def op(operation, /, **params):
    return operation, params


def but(call, **params):
    return call[0], {**call[1], **params}


def cases_for(service):
    def case(call, *given, drift=None, note=""):
        return Case(service, call, given, drift, note)

    return case


def tag(value):
    return [{"Key": "team", "Value": value}]
