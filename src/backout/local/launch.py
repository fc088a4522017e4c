"""Starts a home's background worker, which starts the embedded server."""

import fcntl
import json
import os
import shutil
import subprocess
import sys
import threading
import time
from collections.abc import Iterator, Mapping
from contextlib import closing, contextmanager, suppress

from backout.local.home import (
    SETTINGS_VARIABLE,
    STORE_VARIABLES,
    fetched_temporal,
    make_private,
    settings_path,
)
from backout.local.shim_folder import without_shims
from backout.local.wire import Unreachable, WorkerError, ask_once

START_SECONDS = 120
MAKER_FILE = "temporal.json"
_OPEN_WORK = (
    "SELECT 1 FROM steps WHERE closed IS NULL AND number IS NOT NULL"
    " UNION ALL SELECT 1 FROM rollbacks WHERE closed IS NULL"
)
_MAX_LOG_BYTES = 10 << 20
_KEPT = {
    *("HOME", "USER", "LOGNAME", "PATH", "LANG", "TZ", "TMPDIR", "PYTHONPATH"),
    *("XDG_CACHE_HOME", "XDG_CONFIG_HOME", "AWS_EC2_METADATA_DISABLED", SETTINGS_VARIABLE),
    *("SSL_CERT_FILE", "SSL_CERT_DIR", "REQUESTS_CA_BUNDLE", "AWS_CA_BUNDLE"),
    *("HTTP_PROXY", "HTTPS_PROXY", "NO_PROXY", "http_proxy", "https_proxy", "no_proxy"),
}


def scrubbed(env: Mapping[str, str]) -> dict[str, str]:
    """The worker outlives the command that started it, so it inherits none of its credentials."""
    given = without_shims(env).items()
    return {name: value for name, value in given if name in _KEPT or name.startswith("LC_")}


@contextmanager
def locked(path: str, *, wait: bool = True) -> Iterator[None]:
    """Raises `BlockingIOError` if it is held and `wait` is false. A crash releases it."""
    descriptor = os.open(path, os.O_CREAT | os.O_RDWR, 0o600)
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX | (0 if wait else fcntl.LOCK_NB))
        yield
    finally:
        os.close(descriptor)


def worker_is_alive(home: str) -> bool:
    try:
        with locked(os.path.join(home, "worker.lock"), wait=False):
            return False
    except BlockingIOError:
        return True
    except FileNotFoundError:
        return False


def read_endpoint(home: str) -> dict[str, object]:
    """What the worker last published about its server. Empty if it never ran."""
    try:
        with open(os.path.join(home, "server.json")) as stream:
            found = json.load(stream)
    except (OSError, ValueError):
        return {}
    return found if isinstance(found, dict) else {}


def installed_temporal() -> str | None:
    return shutil.which("temporal") or shutil.which(f"{fetched_temporal()}/bin/temporal")


def start_worker(home: str) -> None:
    """Returns once the worker answers. Commands that call this at once share one worker."""
    try:
        make_private(home)
        with locked(os.path.join(home, "start.lock")):
            _start(home)
    except OSError as error:
        raise WorkerError(unusable_home(home, error)) from None


def stop_if_idle(home: str) -> None:
    """Only a background worker, and only if no step or rollback is open."""
    import sqlite3

    if read_endpoint(home).get("foreground") or not worker_is_alive(home):
        return
    with suppress(OSError, sqlite3.Error), locked(os.path.join(home, "start.lock")):
        with closing(sqlite3.connect(os.path.join(home, "store", "store.db"))) as store:
            busy = store.execute(_OPEN_WORK).fetchone()
        if busy or "edition" in read_endpoint(home):
            return
        down, nowhere = [sys.executable, "-P", "-m", "backout", "down"], subprocess.DEVNULL
        env = {**scrubbed(os.environ), "BACKOUT_HOME": home}
        subprocess.run(down, env=env, stdin=nowhere, stdout=nowhere)


def _start(home: str) -> None:
    log_path, deadline = os.path.join(home, "worker.log"), time.monotonic() + START_SECONDS
    worker = None
    while time.monotonic() < deadline:
        try:
            ask_once(home, {"op": "status"}, timeout=5)
            return
        except (Unreachable, TimeoutError):
            pass
        if worker is None and not worker_is_alive(home):
            worker = _spawn(home, log_path)
        elif worker and worker.returncode is not None:
            # An upgraded worker starts itself again, and may have taken the home first.
            if worker.returncode > 0 and not worker_is_alive(home):
                raise WorkerError(
                    f"The worker did not start: {last_line(log_path)}", worker.returncode
                )
            worker = None
        time.sleep(0.03)
    raise WorkerError(f"The worker did not answer in {START_SECONDS} seconds. See {log_path}.")


def _spawn(home: str, log_path: str) -> "subprocess.Popen[bytes]":
    endpoint, cluster = read_endpoint(home), _cluster(home)
    if endpoint.get("foreground") and not endpoint.get("embedded"):
        # One started here would lack the options and the credentials that it was given.
        raise WorkerError(
            f"This home's worker, for {endpoint.get('address')}, is stopped. "
            'Start it again with "backout worker" and its options.'
        )
    for key in ("address", "profile"):
        named = os.environ.get(f"BACKOUT_{key.upper()}")
        if named and named not in (endpoint.get(key), cluster.get(key)):
            raise WorkerError(only_a_client(named), 2)
    shared = cluster.get("address") or cluster.get("profile")
    if not (shared or installed_temporal() or os.path.exists(os.path.join(home, MAKER_FILE))):
        # Here rather than in the worker, so that the progress bar has a terminal.
        fetch = [sys.executable, "-P", "-m", "backout.worker.fetch"]
        if code := subprocess.run(fetch, stdin=subprocess.DEVNULL, stdout=2).returncode:
            raise WorkerError('Temporal is not installed. Put "temporal" on PATH.', code)
    temporal = {
        name: os.path.abspath(value) if name.endswith(("_PATH", "_FILE")) else value
        for name, value in os.environ.items()
        if shared and value and name.startswith("TEMPORAL_")
    }
    storage = {name: os.environ[name] for name in os.environ if name.startswith(STORE_VARIABLES)}
    for log_name in (log_path, os.path.join(home, "server.log")):
        with suppress(FileNotFoundError):
            if os.path.getsize(log_name) > _MAX_LOG_BYTES:
                os.replace(log_name, f"{log_name}.1")
    with open(os.open(log_path, os.O_CREAT | os.O_APPEND | os.O_WRONLY, 0o600), "ab") as log:
        worker = subprocess.Popen(
            [sys.executable, "-P", "-m", "backout.worker"],
            cwd="/",
            env={**scrubbed(os.environ), **temporal, **storage, "BACKOUT_HOME": home},
            stdin=subprocess.DEVNULL,
            stdout=log,
            stderr=log,
            start_new_session=True,
        )
    threading.Thread(target=worker.wait, daemon=True).start()
    return worker


def _cluster(home: str) -> dict[str, object]:
    """The settings' [cluster] table. It is the worker that reports a mistake in the file."""
    import tomllib

    try:
        with open(settings_path(home), encoding="utf-8-sig") as stream:
            return dict(tomllib.loads(stream.read())["cluster"])
    except (OSError, ValueError, TypeError, KeyError, RecursionError):
        return {}


def unusable_home(home: str, error: OSError) -> str:
    return f"Cannot use {home}: {error}. Set BACKOUT_HOME to a folder of yours."


def only_a_client(cluster: str | None) -> str:
    return (
        f"This needs a worker, and this home is only a client of {cluster}: it can submit, read "
        "and approve. To record here, unset BACKOUT_ADDRESS, BACKOUT_PROFILE and "
        "cluster.client_only."
    )


def last_line(log_path: str) -> str:
    with open(log_path, "rb") as log:
        log.seek(max(0, os.path.getsize(log_path) - 2000))
        lines = log.read().decode(errors="replace").strip().splitlines()
    return lines[-1] if lines else f"see {log_path}"
