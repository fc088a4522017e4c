"""Whether other clients were writing, by what a role with no privileges can see.

It sees every session's transaction id, and the activity of its own role's sessions.
The text of their statements never leaves the server.
"""

from collections.abc import Collection
from typing import NamedTuple

from backout.compensations.postgres.link import APPLICATION
from backout.model.base import Payload

_WRITES = (
    r"^(\s|/\*.*\*/|--[^\n]*\n)*((insert|update|delete|merge|truncate|call)\M"
    r"|(with|begin)\M.*\m(insert\s+into|update\s.*\sset|delete\s+from)\M)"
)
COLUMNS = f"""
  extract(epoch FROM clock_timestamp())::float8 AS at,
  CASE WHEN current_setting('track_counts')::bool
      AND current_setting('server_version_num')::int >= 150000
    THEN pg_stat_get_db_sessions(d.oid) END AS connections,
  (SELECT coalesce(json_agg(json_build_object(
      'pid', pid, 'transaction', backend_xid::text,
      'active', CASE WHEN state = 'active' THEN extract(epoch FROM clock_timestamp())
        ELSE extract(epoch FROM state_change) END,
      'wrote', coalesce(query ~* '{_WRITES}', false),
      'committed', coalesce(query ~* '^\\s*(commit|end)\\M', false))), '[]')
    FROM pg_stat_get_activity(NULL)
    WHERE datid = d.oid AND usesysid IS NOT NULL AND leader_pid IS NULL
      AND pid <> pg_backend_pid() AND application_name <> '{APPLICATION}') AS sessions
"""
"""For a query that has the database's row of `pg_database` as `d`."""


class Session(Payload):
    pid: int
    transaction: str | None
    """The id of its open transaction, if that has written."""
    active: float | None
    """When it last did anything. None for another role's."""
    wrote: bool
    """Its last statement was a write."""
    committed: bool
    """Its last statement was COMMIT, which readers send too."""


class Activity(Payload):
    """The database's other sessions at one moment."""

    at: float
    """By the server's clock."""
    connections: int | None = None
    """How many it has ever had, where the server counts them promptly."""
    sessions: tuple[Session, ...] = ()

    def after_own(self, more: int) -> "Activity":
        """With the connections that Backout has made since, which are not the step's."""
        return self.model_copy(update={"connections": self.connections and self.connections + more})


def newcomers(start: Activity, end: Activity) -> list[Session]:
    """Those that connected during the step. One may be its own, and about to end."""
    known = {each.pid for each in start.sessions}
    return [each for each in end.sessions if each.pid not in known]


def came_and_went(start: Activity, end: Activity) -> int | None:
    """How many connections were both opened and closed between the two, if the server says."""
    if start.connections is None or end.connections is None:
        return None
    # One is the connection that asks.
    return end.connections - start.connections - 1 - len(newcomers(start, end))


def one_writer(start: Activity, end: Activity, commits: int) -> bool:
    """Whether, the sessions that stay aside, all writes came through one connection."""
    left = {each.pid for each in start.sessions} - {each.pid for each in end.sessions}
    return commits <= 1 or (came_and_went(start, end) == 1 and not left)


class Company(NamedTuple):
    """Who else was connected during a step."""

    came_and_went: int | None = None
    stayed: bool = False
    """A session from before the step, or one that outlived it, may have been active."""


def company(start: Activity, end: Activity) -> Company:
    left = {each.pid for each in start.sessions} - {each.pid for each in end.sessions}
    active = any(each.active is None or each.active > start.at for each in end.sessions)
    return Company(came_and_went(start, end), bool(left or active))


def why_doubtful(
    start: Activity,
    end: Activity,
    *,
    commits: int,
    changed: Collection[str],
    just_before: Collection[str],
    steadily: Collection[str],
) -> str | None:
    """Why a change between the two may be someone else's.

    `commits` is how many writing transactions the whole server had. `changed` are the tables that
    the change is to, `just_before` those written shortly before the step, and `steadily` those
    written before the step ahead of it too.
    """
    still_open = {each.transaction for each in end.sessions}
    if any(each.transaction and each.transaction not in still_open for each in start.sessions):
        return "Another client had a write under way when the step began."
    active = [each for each in end.sessions if (each.active or 0) > start.at]
    writers = {each.pid for each in start.sessions if each.wrote}
    if any(e.wrote or e.pid in writers or (e.committed and commits > 1) for e in active):
        return "Another client was writing to the database during the step."
    if came_and_went(start, end) == 0:
        return "It was written through a connection that is not only the step's."
    busy = active or any(each.active is None for each in end.sessions)
    if set(changed) & set(just_before if busy else steadily):
        return "Another client wrote to the same tables just before the step."
    return None
