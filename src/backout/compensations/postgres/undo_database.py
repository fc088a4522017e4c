"""Creating and dropping the database itself, which no transaction can hold."""

from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, suppress

from backout.compensations.postgres import catalog
from backout.compensations.postgres.link import (
    Link,
    ServerError,
    connect,
    connect_beside,
    identifier,
)
from backout.compensations.postgres.undo_plan import is_bare
from backout.compensations.shared.waiting import Wait, past_a_cancel
from backout.model.errors import BackoutError, DependencyError, TargetUnavailable
from backout.model.text import count

_EXISTS = ("42P04", "23505")
_OTHERS = """SELECT count(*) FROM pg_stat_activity
    WHERE datname = current_database() AND usesysid IS NOT NULL AND pid <> pg_backend_pid()"""
_SHUT = """SELECT EXISTS (SELECT FROM pg_locks WHERE pid = $1 AND granted
    AND classid = 'pg_database'::regclass AND mode = 'AccessExclusiveLock')"""


def require_createdb(beside: Link, name: str) -> None:
    ((role, may),) = beside.rows(
        "SELECT quote_ident(rolname), rolcreatedb OR rolsuper FROM pg_roles"
        " WHERE rolname = current_user"
    )
    if not may:
        raise TargetUnavailable(
            f"Database {name} is gone, and the role {role} may not create databases. Have an"
            f" administrator run CREATE DATABASE {identifier(name)} OWNER {role}, and roll back"
            " again to fill it."
        )


def require_alone(link: Link) -> None:
    """Before a database is emptied in order to be dropped."""
    if others := _others(link):
        raise DependencyError(
            f"Database {link.url.database} cannot be dropped while it has"
            f" {count(others, 'other session')}. Stop what is connected to it, and roll back again."
        )


def create(beside: Link, statement: str) -> bool:
    """False if someone was quicker, such as an attempt that was killed."""
    try:
        beside.execute_alone(statement)
    except ServerError as error:
        if error.sqlstate not in _EXISTS:
            raise
        return False
    return True


def drop_if_bare(url: str) -> None:
    """Raises unless it was dropped.

    DROP DATABASE shuts new sessions out, and then gives the present ones five seconds to end. So
    one session stays until then, sees that it is alone with nothing, and only then leaves.
    """
    with past_a_cancel(), connect_beside(url) as beside, ThreadPoolExecutor(1) as thread:
        with ExitStack() as inside:
            link = inside.enter_context(connect(url))
            _require_unused(link)
            pid = beside.value("SELECT pg_backend_pid()")
            statement = f"DROP DATABASE {identifier(link.url.database)}"
            dropping = thread.submit(beside.execute_alone, statement, 30)
            try:
                wait = Wait(3, pauses=(0.005, 0.1))
                if not wait.until(lambda: dropping.done() or link.value(_SHUT, pid)):
                    raise BackoutError("The server did not begin to drop the database in time.")
                _require_unused(link)
            except BaseException:
                with suppress(BackoutError):
                    link.value("SELECT pg_cancel_backend($1)", pid)
                dropping.exception()
                raise
        dropping.result()


def _require_unused(link: Link) -> None:
    require_alone(link)
    if not is_bare(catalog.read(link)):
        raise BackoutError(f"Someone has just put things in database {link.url.database}.")


def _others(link: Link) -> int:
    """A session lingers for a moment after its client has gone."""
    return int(Wait(1, pauses=(0.01, 0.2)).until(lambda: link.value(_OTHERS), lambda n: not n))
