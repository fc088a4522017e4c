"""Tells a service's refusal from a request whose answer never came, whatever client sent it."""

import re
from collections.abc import Iterator

_CUT_OFF = re.compile(
    r"Timed?[Oo]ut|Deadline|Cancel|SystemExit|Connect|Disconnect|Transport|Network|Protocol"
    r"|Incomplete|EOF|SSL|Rpc|RPC"
)
"""HTTP and RPC clients share no base class for these, but they name them alike."""
_GAVE_UP = (408, 502, 503, 504)
"""What a proxy answers while the service behind it may still be at work."""


def may_still_land(error: BaseException) -> bool:
    """Whether the request that ended with this error could take effect later."""
    causes = list(_causes(error, set()))
    if all(isinstance(each, ConnectionRefusedError) for each in causes if not _behind(each)):
        return False
    return any(map(_is_cut_off, causes))


def _is_cut_off(error: BaseException) -> bool:
    holders = (error, getattr(error, "response", None))
    names = ("code", "status", "status_code", "http_status")
    statuses = (getattr(holder, name, None) for holder in holders for name in names)
    return any(_CUT_OFF.search(kind.__name__) for kind in type(error).__mro__) or any(
        status in _GAVE_UP for status in statuses
    )


def _causes(error: BaseException, seen: set[int]) -> Iterator[BaseException]:
    if id(error) not in seen:
        seen.add(id(error))
        yield error
        for each in _behind(error):
            yield from _causes(each, seen)


def _behind(error: BaseException) -> list[BaseException]:
    grouped = error.exceptions if isinstance(error, BaseExceptionGroup) else ()
    return [each for each in (error.__cause__, error.__context__, *grouped) if each is not None]
