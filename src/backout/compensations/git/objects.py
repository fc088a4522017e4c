"""Copies of git's objects, so that what a step cut loose survives `git gc`.

The first copy of a small repository holds its whole history, and later ones only what is new. A
large one is copied down to its remote's main branch, which can be fetched again.
"""

import os
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path
from tempfile import TemporaryDirectory

from backout.compensations.git.repository import Repository
from backout.model.errors import BackoutError, FirmConflict
from backout.store.blobs import Blobs

WHOLE_BYTES = 64_000_000
_MAIN = [f"refs/remotes/*/{name}" for name in ("HEAD", "main", "master")]
_WALK = ("rev-list", "--objects", "--missing=allow-promisor", "--stdin")
_PACK = ("pack-objects", "-q", "--revs", "--delta-base-offset", "--missing=allow-promisor")


@dataclass
class Kept:
    """Its fields are stored as JSON."""

    tips: list[str] = field(default_factory=list)
    """The objects that the packs bring back, with all that they lead to."""
    packs: list[str] = field(default_factory=list)

    def __or__(self, other: "Kept") -> "Kept":
        return Kept(sorted({*self.tips, *other.tips}), sorted({*self.packs, *other.packs}))


class ObjectKeeper:
    def __init__(
        self,
        repository: Repository,
        blobs: Blobs,
        make_room: Callable[[int], None] = lambda _needed: None,
    ) -> None:
        self.repository, self.blobs, self.make_room = repository, blobs, make_room
        self._whole = Kept()
        """The copy of a small repository's main history."""

    def keep(self, tips: Iterable[str], max_bytes: int, *, loose: bool = True) -> Kept:
        """Those of the objects that are still there, or none if there is no room for them.

        Unless they are `loose` already, the refs that hold them now may be the next to go.
        """
        found = present(self.repository, tips)
        for base in self._bases(loose) if found else ():
            if (packs := self._pack(found, base.tips, max_bytes)) is not None:
                return Kept(found, [*base.packs, *packs])
        return Kept()

    def keep_alone(self, files: Iterable[str], max_bytes: int) -> Kept:
        """`keep` for objects that lead to no others, and so need no history under them."""
        found = present(self.repository, files)
        packs = self._pack(found, [], max_bytes) if found else None
        return Kept(found, packs) if packs else Kept()

    def _bases(self, loose: bool) -> Iterator[Kept]:
        """What a copy may leave out, from the safest to the one that leaves out the most."""
        repository, whole = self.repository, self._whole
        main = repository.run("for-each-ref", "--format=%(objectname)", *_MAIN).split()
        main = main or (repository.ask("rev-parse", "-q", "--verify", "HEAD") or "").split()
        if all(map(self.blobs.renew, whole.packs)) and (left := present(repository, whole.tips)):
            yield Kept(left, whole.packs)
        if _size(repository) <= WHOLE_BYTES and (packs := self._pack(main, [], WHOLE_BYTES)):
            self._whole = Kept(main, packs)
            yield self._whole
        yield Kept(main)
        if loose:
            yield Kept(repository.run("for-each-ref", "--format=%(objectname)").split())

    def _pack(
        self, tips: Sequence[str], without: Sequence[str], max_bytes: int
    ) -> list[str] | None:
        """None if it is too large, or if git cannot follow the tips to their end."""
        revisions = [*tips, *(f"^{each}" for each in without)]
        with TemporaryDirectory(dir=self.blobs.temporary) as scratch, suppress(BackoutError):
            apart = _beside(self.repository, Path(scratch))
            # Asking spares writing gigabytes only to drop them. Git before 2.31 cannot say.
            if int(apart.ask(*_WALK, "--disk-usage", given=revisions) or 0) > max_bytes:
                return None
            apart.run(*_PACK, f"{scratch}/pack/kept", given=revisions)
            packs = list(Path(scratch, "pack").glob("kept-*.pack"))
            if (size := sum(pack.stat().st_size for pack in packs)) <= max_bytes:
                self.make_room(size)
                return [self._store(pack) for pack in packs]
        return None

    def _store(self, pack: Path) -> str:
        with pack.open("rb") as stream:
            return self.blobs.put_stream(stream)


def present(repository: Repository, objects: Iterable[str]) -> list[str]:
    wanted = sorted(set(objects))
    if not wanted:
        return []
    check = "cat-file", "--batch-check=%(objectname)"
    # In a partial clone, git stops at an object that it would have to fetch.
    if (listed := repository.ask(*check, given=wanted)) is None:
        listed = "".join(repository.ask(*check, given=[each]) or "" for each in wanted)
    return [line for line in listed.split("\n") if line and " " not in line]


def is_whole(repository: Repository, tips: Collection[str]) -> bool:
    """Whether it has these objects, and all that they lead to."""
    # Not `--all`, which fails while any worktree's HEAD names a missing object.
    whole = "--not", "--glob=refs/*"
    return not tips or (
        len(present(repository, tips)) == len(set(tips))
        and repository.ask(*_WALK, "--quiet", *whole, given=tips) is not None
    )


def bring_back(
    repository: Repository,
    blobs: Blobs,
    packs: Sequence[str],
    needed: Collection[str],
    optional: Collection[str] = (),
) -> set[str]:
    """Give the repository what it lacks of these objects, and nothing else of the packs.

    Returns the `optional` ones that it then has.
    """
    if is_whole(repository, {*needed, *optional}):
        return set(optional)
    with _unpacked(repository, blobs, packs, needed) as (view, scratch):
        extra = present(view, optional)
        extra = extra if is_whole(view, extra) else []
        have = repository.run("for-each-ref", "--format=^%(objectname)").split()
        view.run(*_PACK, f"{scratch}/pack/lacking", given=[*needed, *extra, *have])
        for pack in scratch.glob("pack/lacking-*.pack"):
            with pack.open("rb") as stream:
                repository.run("index-pack", "--stdin", stdin=stream)
    return set(extra)


def check_can_come_back(
    repository: Repository, blobs: Blobs, packs: Sequence[str], needed: Collection[str]
) -> None:
    if not is_whole(repository, needed):
        with _unpacked(repository, blobs, packs, needed):
            pass


@contextmanager
def _unpacked(
    repository: Repository, blobs: Blobs, packs: Sequence[str], needed: Collection[str]
) -> Iterator[tuple[Repository, Path]]:
    """The repository as it would be with the packs, which stay in Backout's home."""
    with TemporaryDirectory(dir=blobs.temporary) as name:
        view = _beside(repository, scratch := Path(name))
        for number, ref in enumerate(packs):
            with (pack := scratch / f"pack/pack-{number}.pack").open("wb") as stream:
                stream.writelines(blobs.stream(ref))
            view.run("index-pack", str(pack))
        if not is_whole(view, needed):
            raise FirmConflict(
                "Git has since dropped history that it builds on, and that was too large to copy. "
                "Fetch that history, and roll back again."
            )
        yield view, scratch


def _beside(repository: Repository, scratch: Path) -> Repository:
    """It reads the repository's objects, and writes to the scratch folder alone."""
    for name in ("pack", "info"):
        (scratch / name).mkdir()
    (scratch / "info/alternates").write_bytes(os.fsencode(f"{repository.folder}/objects\n"))
    return repository.using(GIT_OBJECT_DIRECTORY=scratch)


def _size(repository: Repository) -> int:
    rows = dict(line.split(": ", 1) for line in repository.run("count-objects", "-v").splitlines())
    return 1024 * (int(rows["size"]) + int(rows["size-pack"]))
