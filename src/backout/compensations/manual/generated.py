"""SQL that a dump or a query prints, for another client to run. It exists only once they run."""

import os
import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass

from backout.local.shell_text import parse

CLIENTS = ("psql", "mysql", "mariadb", "sqlite3", "duckdb")
_POSTGRES_DUMPS = ("pg_dump", "pg_dumpall", "pg_restore")
_PROGRAMS = (*CLIENTS, *_POSTGRES_DUMPS, "mysqldump", "mariadb-dump")
NAMED = re.compile(rf"\b(?:{'|'.join(_PROGRAMS)})\s")
_RUNS_ELSEWHERE = ("ssh", "docker", "docker-compose", "podman", "kubectl")
_CLEANS = re.compile(r"--cle\w*|-[abBCgOrRsvwWx]*c.*")
_CREATES = re.compile(r"--cr\w*|-[abBcORsvwWx]*C.*")
_KEEPS_TABLES = re.compile(r"--(?:skip-add-drop-table|skip-opt|compact|no-create-info)|-t")
_DROP = "DROP TABLE dumped;"


@dataclass(frozen=True)
class Generated:
    """What stands for such SQL."""

    pieces: Iterable[str]
    is_a_guess: bool = True
    """It is then read as psql's `\\gexec` is: its strings may run, and it may lead anywhere."""

    def __iter__(self) -> Iterator[str]:
        return (piece + "\n\\gexec\n" * self.is_a_guess for piece in self.pieces)


def producer(words: Sequence[str], depth: int = 0) -> tuple[str, list[str]] | None:
    """The dump or client that a command runs, here or elsewhere, and its arguments."""
    is_outer = os.path.basename("".join(words[:1])) in _RUNS_ELSEWHERE
    found = None
    for at, word in enumerate(words[: 100 if is_outer else 1]):
        # A container may have a client's name, so the last one counts, but no dump's database.
        if (name := os.path.basename(word)) in _PROGRAMS:
            found = name, list(words[at + 1 : at + 100])
            if name not in CLIENTS:
                break
        elif not found and depth < 2 and NAMED.search(word):
            inner = (producer(each.words, depth + 1) for each in parse(word).commands)
            found = next(filter(None, inner), None)
    return found


def dump(name: str, args: list[str]) -> list[Generated]:
    """Empty unless it drops what it is about to make."""
    if name in _POSTGRES_DUMPS:
        connects = name == "pg_dumpall" or any(map(_CREATES.fullmatch, args))
        return [Generated([_DROP], connects)] if any(map(_CLEANS.fullmatch, args)) else []
    asked = {"--add-drop-table", "--add-drop-database"}.intersection(args)
    return [Generated([_DROP])] if asked or not any(map(_KEEPS_TABLES.fullmatch, args)) else []


def output_files(words: Sequence[str]) -> list[str]:
    """Where a dump or psql is told to write."""
    name = os.path.basename("".join(words[:1]))
    if name not in _PROGRAMS or name in CLIENTS[1:]:
        return []
    options = "-f|--file" if name in _POSTGRES_DUMPS else "-r|--result-file"
    pattern = rf"\0(?:{'-o|--output' if name == 'psql' else options})[=\0]?([^\0]+)"
    return re.findall(pattern, "\0".join(words[:100]))
