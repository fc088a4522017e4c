"""One blocking connection to PostgreSQL.

It is never held between steps, since it would block `DROP DATABASE`. Every statement runs in a
transaction that sets its own settings, so a pooler such as PgBouncer may stand in between.
"""

import asyncio
import ssl
from collections.abc import (
    AsyncIterator,
    Awaitable,
    Generator,
    Iterable,
    Iterator,
    Mapping,
    Sequence,
)
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext, suppress
from dataclasses import replace
from itertools import islice
from typing import Any, Literal, NamedTuple, TypeVar

from backout.compensations.postgres import copy_text
from backout.compensations.postgres.copy_text import TextRow
from backout.compensations.postgres.url import Url
from backout.model.errors import BackoutError, TargetUnavailable

T = TypeVar("T")
Isolation = Literal["read committed", "repeatable read", "serializable"]

APPLICATION = "backout"
"""The name of its sessions in `pg_stat_activity`."""
OLDEST_VERSION = 14
CONNECT_SECONDS = 5.0
_SETTINGS = {
    "DateStyle": "ISO, YMD",
    "TimeZone": "UTC",
    "IntervalStyle": "postgres",
    "extra_float_digits": "3",
    "bytea_output": "hex",
    "lc_monetary": "C",
    "xmloption": "content",
    "array_nulls": "on",
    "search_path": "",
    "standard_conforming_strings": "on",
    "quote_all_identifiers": "off",
    "row_security": "off",
    "jit": "off",
}
_WITHOUT_VALUES = ("08", "0A", "25", "28", "2B", "3D", "3F", "40", "42", "53", "55", "57")
"""The classes of errors whose messages name only objects."""
_SYNTAX_ERROR = "42601"
_LOCKED = ("55P03", "40P01")
_LOOPBACK = ("localhost", "127.0.0.1", "::1")


class Unreachable(TargetUnavailable):
    """No connection could be made, or it was lost."""


class NoDatabase(Unreachable):
    """The server answers, and has no database of that name."""


class ServerError(BackoutError):
    """The server refused a statement. The message names objects, and never quotes a value."""

    def __init__(self, error: Any) -> None:
        self.sqlstate: str = error.sqlstate or ""
        self.schema: str | None = error.schema_name
        self.table: str | None = error.table_name
        self.column: str | None = error.column_name
        self.constraint: str | None = error.constraint_name
        names = {"table": self.table, "column": self.column, "constraint": self.constraint}
        where = "".join(f", {kind} {name}" for kind, name in names.items() if name)
        self.reason = _reason(error) + where
        super().__init__(f"PostgreSQL refused: {self.reason}.")


class Locked(ServerError):
    """Another session held a lock for longer than the wait."""


class Identity(NamedTuple):
    system: str
    """The server's `system_identifier`, which `initdb` chose."""
    database: str
    oid: int
    """The database's. It is new if the database was dropped and made again."""


def identifier(*names: str) -> str:
    """A name for SQL: `identifier("public", "users")` is `"public"."users"`."""
    return ".".join('"' + name.replace('"', '""') + '"' for name in names)


def literal(text: str) -> str:
    return "E'" + text.replace("\\", "\\\\").replace("'", "''") + "'"


class Link:
    """Use it from one thread, in which no event loop runs."""

    def __init__(self, url: Url, loop: asyncio.AbstractEventLoop, connection: Any) -> None:
        self.url, self._loop, self._connection = url, loop, connection
        self.version: int = connection.get_server_version().major
        self.companions = 0
        """How many more connections were opened to help this one."""
        self._depth = 0
        self._patience = CONNECT_SECONDS

    @contextmanager
    def transaction(
        self,
        isolation: Isolation = "read committed",
        *,
        read_only: bool = False,
        lock_seconds: float = 5,
        statement_seconds: float = 600,
        settings: Mapping[str, str] | None = None,
    ) -> Iterator[None]:
        """Commits at the end, and rolls back on an exception. Opening it takes no snapshot.

        Inside another it is a savepoint, and its arguments are ignored.
        `search_path` is empty, so every name outside `pg_catalog` needs its schema.
        """
        if self._depth:
            begin, commit = "SAVEPOINT backout", "RELEASE backout"
            rollback = "ROLLBACK TO backout; RELEASE backout"
        else:
            limits = {
                "lock_timeout": lock_seconds,
                "statement_timeout": statement_seconds,
                "idle_in_transaction_session_timeout": statement_seconds,
            }
            values = {key: str(max(1, int(each * 1000))) for key, each in limits.items()}
            values |= {**_SETTINGS, **(settings or {})}
            begin = f"BEGIN ISOLATION LEVEL {isolation} READ {'ONLY' if read_only else 'WRITE'}"
            begin += "".join(f"; SET LOCAL {k} = {literal(v)}" for k, v in values.items())
            commit, rollback = "COMMIT", "ROLLBACK"
            self._patience = statement_seconds + CONNECT_SECONDS
        self._depth += 1
        try:
            self._wait(self._connection.execute(begin), CONNECT_SECONDS)
            yield
            if self._wait(self._connection.execute(commit)) == "ROLLBACK":
                raise BackoutError("PostgreSQL rolled the transaction back after an error.")
        except BaseException:
            with suppress(BackoutError):
                self._wait(self._connection.execute(rollback), CONNECT_SECONDS)
            raise
        finally:
            self._depth -= 1

    def rows(self, sql: str, *arguments: object) -> list[Any]:
        """asyncpg's records, which index by position or by name. Arguments are `$1`, `$2`.

        Cast arrays to `text[]` or `oid[]`: any other costs a slow look-up. JSON comes as text.
        """
        with self._within():
            return list(self._wait(self._connection.fetch(sql, *arguments)))

    def value(self, sql: str, *arguments: object) -> Any:
        """The first value of the first row, or None."""
        return next((row[0] for row in self.rows(sql, *arguments)), None)

    def execute(self, sql: str, *arguments: object) -> int:
        """The number of rows that it affected. With no arguments it may be several statements."""
        with self._within():
            return _count(self._wait(self._connection.execute(sql, *arguments)))

    def execute_alone(self, sql: str, seconds: float = 120) -> None:
        """For a statement that no transaction may hold, such as `CREATE DATABASE`."""
        self._wait(self._connection.execute(sql), seconds)

    def copy_out(self, query: str) -> Generator[bytes, None, None]:
        """A query's result in COPY's text format, in pieces that may end anywhere.

        Read it to its end, or close it, before the next statement.
        """
        pieces: asyncio.Queue[bytes | None] = asyncio.Queue(1)

        async def produce() -> None:
            try:
                await self._connection.copy_from_query(query, output=pieces.put)
            finally:
                await pieces.put(None)

        with self._within():
            task = self._loop.create_task(produce())
            try:
                while (piece := self._wait(pieces.get())) is not None:
                    yield bytes(piece)
            except GeneratorExit:
                # Cancelling would spoil the transaction.
                while not self._loop.is_closed() and self._wait(pieces.get()) is not None:
                    pass
                raise
            self._wait(task)

    def copy_rows(self, query: str) -> Iterator[TextRow]:
        """The same, as rows of text and None."""
        return map(copy_text.decode, copy_text.lines_in(self.copy_out(query)))

    def copy_in(
        self,
        table: str,
        rows: Iterable[Iterable[object]],
        *,
        schema: str | None = None,
        columns: Sequence[str] | None = None,
    ) -> int:
        """Stream rows of text and None into a table. Names are unquoted. Returns their number.

        The iterable must not use this link.
        """

        async def source() -> AsyncIterator[bytes]:
            lines = map(copy_text.encode, rows)
            while piece := b"".join(islice(lines, 200)):
                yield piece

        with self._within():
            copying = self._connection.copy_to_table(
                table, source=source(), schema_name=schema, columns=columns
            )
            return _count(self._wait(copying))

    def identity(self) -> Identity:
        (found,) = self.rows(
            "SELECT system_identifier::text, datname::text, oid"
            " FROM pg_control_system(), pg_database WHERE datname = current_database()"
        )
        return Identity(*found)

    def is_pooled(self, backend_pid: int) -> bool:
        """Given `pg_backend_pid()`: whether a pooler stands in between, with an id of its own."""
        return bool(self._connection.get_server_pid() != backend_pid)

    def _within(self) -> AbstractContextManager[None]:
        return nullcontext() if self._depth else self.transaction()

    def _wait(self, work: Awaitable[T], seconds: float | None = None) -> T:
        import asyncpg

        try:
            return self._loop.run_until_complete(asyncio.wait_for(work, seconds or self._patience))
        except asyncpg.PostgresError as error:
            if not self._connection.is_closed():
                raise (Locked if error.sqlstate in _LOCKED else ServerError)(error) from None
        except (OSError, asyncpg.InterfaceError, asyncpg.InternalClientError):
            self._connection.terminate()
        raise Unreachable(f"PostgreSQL at {self.url.place} stopped answering.")


@contextmanager
def connect(url: str | Url, env: Mapping[str, str] | None = None) -> Iterator[Link]:
    """Raises `BadInput` for the URL, `NoDatabase` or `Unreachable`.

    Credentials come from the URL and `env`, never from this process's environment.
    """
    url = Url.parse(url, env) if isinstance(url, str) else url
    with asyncio.Runner(loop_factory=asyncio.new_event_loop) as runner:
        loop = runner.get_loop()
        connection = loop.run_until_complete(_open(url))
        try:
            link = Link(url, loop, connection)
            if link.version < OLDEST_VERSION:
                raise Unreachable(
                    f"PostgreSQL at {url.place} is version {link.version}."
                    f" Backout needs {OLDEST_VERSION} or later."
                )
            yield link
        finally:
            # It says goodbye, and does not wait for the server's process to end.
            connection.terminate()


@contextmanager
def connect_beside(url: str | Url, env: Mapping[str, str] | None = None) -> Iterator[Link]:
    """To one of the server's own databases, for when the URL's is gone."""
    url = Url.parse(url, env) if isinstance(url, str) else url
    with ExitStack() as stack:
        try:
            link = stack.enter_context(connect(replace(url, database="postgres")))
        except Unreachable:
            link = stack.enter_context(connect(replace(url, database="template1")))
        yield link


async def _open(url: Url) -> Any:
    import asyncpg

    try:
        async with asyncio.timeout(CONNECT_SECONDS):
            first, *others = _encryption(url)
            try:
                return await _attempt(url, first)
            except (ConnectionError, asyncpg.InvalidAuthorizationSpecificationError) as error:
                final = isinstance(error, ConnectionRefusedError | asyncpg.InvalidPasswordError)
                if final or not others:
                    raise
                with suppress(ConnectionError):
                    return await _attempt(url, others[0])
                raise
    except asyncpg.InvalidCatalogNameError:
        raise NoDatabase(f"PostgreSQL at {url.place} has no database {url.database}.") from None
    except asyncpg.PostgresError as error:
        why = _reason(error)
    except TimeoutError:
        why = f"no answer in {CONNECT_SECONDS:g} seconds"
    except ConnectionRefusedError:
        why = "nothing listens there"
    except OSError as error:
        why = error.strerror or str(error)
    except Exception:
        # asyncpg fails in many ways on a stranger's bytes, and its words may quote them.
        why = "its answer makes no sense"
    raise Unreachable(
        f"Cannot connect to PostgreSQL at {url.place}: {why}. Check the server and the URL."
    )


async def _attempt(url: Url, encrypted: bool) -> Any:
    import asyncpg
    from asyncpg.connect_utils import SessionAttribute

    # For any of these that is left out, asyncpg would read this process's environment.
    return await asyncpg.connect(
        host=url.host,
        port=url.port,
        user=url.user,
        password=url.password,
        database=url.database,
        ssl=encrypted and _tls(url.tls),
        direct_tls=encrypted and url.tls.get("sslnegotiation") == "direct",
        target_session_attrs=SessionAttribute.any,
        statement_cache_size=0,
        server_settings={"application_name": APPLICATION},
    )


def _encryption(url: Url) -> list[bool]:
    """Whether to encrypt, for each attempt in turn."""
    mode = url.tls["sslmode"]
    if mode == "disable" or url.host.startswith("/"):
        return [False]
    if mode == "allow" or (mode == "prefer" and url.host in _LOOPBACK):
        return [False, True]
    return [True, False] if mode == "prefer" else [True]


def _tls(options: Mapping[str, str]) -> ssl.SSLContext:
    mode, root = options["sslmode"], options.get("sslrootcert")
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    context.set_alpn_protocols(["postgresql"])
    # The system's authorities vouch for any host, so with them the name must match too.
    public = root == "system" or (mode.startswith("verify") and not root)
    context.check_hostname = public or mode == "verify-full"
    try:
        if public:
            context.load_default_certs()
        elif root:
            context.load_verify_locations(root)
        else:
            context.verify_mode = ssl.CERT_NONE
        if revoked := options.get("sslcrl"):
            context.load_verify_locations(revoked)
            context.verify_flags |= ssl.VERIFY_CRL_CHECK_CHAIN
        if own := options.get("sslcert"):
            context.load_cert_chain(own, options.get("sslkey"), options.get("sslpassword", ""))
    except OSError:
        raise OSError("a certificate or key that its settings name cannot be read") from None
    return context


def _reason(error: Any) -> str:
    state = error.sqlstate or ""
    raised = error.server_source_function == "exec_stmt_raise"
    if state.startswith(_WITHOUT_VALUES) and state != _SYNTAX_ERROR and not raised:
        return str(error.message or error).rstrip(".")
    kind = type(error).__name__.removesuffix("Error")
    words = "".join(f" {letter.lower()}" if letter.isupper() else letter for letter in kind)
    return f"{words.strip()} ({state})"


def _count(status: str) -> int:
    last = (status or "").rpartition(" ")[2]
    return int(last) if last.isdigit() else 0
