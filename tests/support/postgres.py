"""A PostgreSQL server of the tests' own, on loopback, and databases in it."""

import os
import pwd
import re
import secrets
import shutil
import signal
import subprocess
import tempfile
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import count
from pathlib import Path

from tests.support.isolation import eventually, free_port
from tests.support.tools import need

ADMIN, OWNER = "postgres", "app"
SETTINGS = {
    "listen_addresses": "127.0.0.1",
    "unix_socket_directories": "",
    "fsync": "off",
    "synchronous_commit": "off",
    "full_page_writes": "off",
    "autovacuum": "off",
    "jit": "off",
    "scram_iterations": "1",
    "io_method": "sync",
    "timezone": "UTC",
}


@dataclass
class Database:
    """One database, as one role sees it."""

    server: "Server"
    name: str
    user: str = OWNER

    @property
    def bin(self):
        """The folder of `psql` and `pg_dump`."""
        return self.server.bin

    @property
    def port(self):
        return self.server.port

    @property
    def password(self):
        return self.server.passwords[self.user]

    @property
    def url(self):
        return f"postgresql://{self.user}:{self.password}@127.0.0.1:{self.port}/{self.name}"

    @property
    def admin(self):
        """The same database as the superuser, to set up what its owner may not."""
        return Database(self.server, self.name, ADMIN)

    def _run(self, program, *arguments, text=""):
        env = {"PGPASSWORD": self.password, "PGCLIENTENCODING": "UTF8"}
        where = ["-h", "127.0.0.1", "-p", str(self.port), "-U", self.user, "-d", self.name]
        command = [self.bin / program, *where, *arguments]
        done = subprocess.run(command, input=text.encode(), capture_output=True, env=env)
        assert done.returncode == 0, done.stderr.decode(errors="replace")
        return done.stdout.decode()

    def sql(self, text):
        """Runs a script in `psql`. Returns a line for each row, with `|` between the values."""
        return self._run("psql", "-XqAt", "-v", "ON_ERROR_STOP=1", text=text).removesuffix("\n")

    def dump(self, *options, sequences=False):
        """`pg_dump`, with each table's rows sorted and, unless asked, no sequence's position."""
        lines, rows = [], None
        skipped = ("--", "\\restrict", "\\unrestrict")
        skipped += () if sequences else ("SELECT pg_catalog.setval(",)
        for line in self._run("pg_dump", *options).split("\n"):
            if rows is None:
                if line and not line.startswith(skipped):
                    lines.append(line)
                if line.startswith("COPY ") and line.endswith(" FROM stdin;"):
                    rows = []
            elif line == "\\.":
                lines, rows = [*lines, *sorted(rows), line], None
            else:
                rows.append(line)
        return "\n".join(lines)


class Server:
    def __init__(self, bin):
        self.bin, self.port, self._numbers = bin, free_port(), count(1)
        self.passwords = {role: f"pw{secrets.token_hex(8)}" for role in (ADMIN, OWNER)}
        self.admin = Database(self, "postgres", ADMIN)

    @contextmanager
    def database(self):
        """A new, empty database. Its owner may create databases, and is no superuser."""
        name = f"shop{next(self._numbers)}"
        self.admin.sql(f"CREATE DATABASE {name} OWNER {OWNER} STRATEGY file_copy")
        try:
            yield Database(self, name)
        finally:
            self.admin.sql(f"DROP DATABASE IF EXISTS {name} WITH (FORCE)")


def _copy_for_nobody(prefix, folder):
    """PostgreSQL will not run as root, and `nobody` may not enter the cache, so it gets a copy."""
    for part in ("bin", "lib", "share"):
        shutil.copytree(prefix / part, folder / part, symlinks=True)
    # Conda writes the prefix into the programs, and pads each such string to its old length.
    old, new = bytes(prefix), bytes(folder)
    assert len(new) <= len(old), "TMPDIR is too long"

    def moved(match):
        return match[0].replace(old, new).ljust(len(match[0]), b"\0")

    for program in (folder / "bin/initdb", folder / "bin/postgres"):
        program.write_bytes(re.sub(re.escape(old) + rb"[^\0]*", moved, program.read_bytes()))
    nobody = pwd.getpwnam("nobody")
    for path in (folder, *folder.rglob("*")):
        os.lchown(path, nobody.pw_uid, nobody.pw_gid)
    return {"user": nobody.pw_uid, "group": nobody.pw_gid, "extra_groups": []}


@contextmanager
def server(**settings):
    """Starts a server on a free port, and afterwards stops it and removes its files."""
    prefix = need("postgres")
    started = Server(prefix / "bin")
    with tempfile.TemporaryDirectory(prefix="backout-pg-") as name:
        folder, how = Path(name), {"cwd": name, "env": {}}
        (folder / "password").write_text(started.passwords[ADMIN])
        if os.geteuid() == 0:
            how |= _copy_for_nobody(prefix, folder)
            prefix = folder
        options = f"-U {ADMIN} -A scram-sha-256 --pwfile password -E UTF8 --no-locale --no-sync"
        initdb = [prefix / "bin/initdb", "-D", "data", *options.split()]
        subprocess.run(initdb, check=True, stdout=subprocess.DEVNULL, **how)
        settings = {**SETTINGS, **settings, "port": started.port}
        command = [prefix / "bin/postgres", "-D", "data"]
        command += [f"--{key}={value}" for key, value in settings.items()]
        log = folder / "log"
        with log.open("w") as errors, subprocess.Popen(command, stderr=errors, **how) as process:

            def is_ready():
                assert process.poll() is None, log.read_text()
                return "ready to accept connections" in log.read_text()

            try:
                eventually(is_ready, "PostgreSQL")
                password = started.passwords[OWNER]
                started.admin.sql(f"CREATE ROLE {OWNER} LOGIN CREATEDB PASSWORD '{password}'")
                yield started
            finally:
                process.send_signal(signal.SIGQUIT)
