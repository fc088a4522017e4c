"""The changes to a path: to it, to what is under it, and to the same files before a move."""

from collections.abc import Iterator, Sequence

from backout.model.change import Change

MOVE = "file:move"
"""The kind of a move. It has its destination's id, and `depends_on` starts with its source's."""
PATH = "path:"
"""With an absolute path after it, this is an item's name or a filter."""


def is_path(name: str) -> bool:
    return name.startswith(f"{PATH}/")


def id_of(name: str) -> str:
    """The id that a `path:` name's own changes have. That of the root folder is `file:`."""
    return f"file:{name.removeprefix(PATH).rstrip('/')}"


def ancestry(change_id: str) -> Iterator[str]:
    """The id, and those of the folders around it."""
    while change_id:
        yield change_id
        change_id = change_id.rpartition("/")[0]


def names_of(name: str, moves: Sequence[Change]) -> set[str]:
    """Every id that the path may have had. The moves run from oldest to newest."""
    names = {id_of(name)}
    for move in reversed(moves):
        source = move.depends_on[0]
        inside = [each for each in names if each.startswith(f"{move.id}/")]
        names |= {source + each[len(move.id) :] for each in inside}
        names |= set() if names.isdisjoint(ancestry(move.id)) else {source}
    return names


def changes_at(name: str, changes: Sequence[Change], *, carried: bool = False) -> list[Change]:
    """Those that a `path:` name means, oldest first.

    `carried` adds the moves of a folder around it, whose undo would move other files too.
    """
    ordered = sorted(changes, key=lambda each: each.position)
    return [ordered[place] for place in places_at(name, ordered, carried=carried)]


def places_at(name: str, changes: Sequence[Change], *, carried: bool) -> list[int]:
    """`changes_at` as places in a list that runs from oldest to newest, and may span tasks."""
    asked = id_of(name)
    # Going back in time: each name that it has had, and whether something was there then.
    names, found = {asked: True}, []

    def absent(change_id: str) -> None:
        """Whatever had one of its earlier names before that was another file."""
        if change_id == asked:
            names[asked] = False
        else:
            names.pop(change_id, None)

    for place, change in reversed(list(enumerate(changes))):
        hit = not names.keys().isdisjoint(ancestry(change.id))
        if change.kind == MOVE and change.depends_on:
            source = change.depends_on[0]
            there = [each for each, present in names.items() if present]
            inside = [each for each in there if each.startswith(f"{change.id}/")]
            earlier = [source] if hit else [source + each[len(change.id) :] for each in inside]
            left = not names.keys().isdisjoint(ancestry(source))
            taken = any(each.startswith(f"{source}/") for each in there)
            hit = hit or left or (carried and bool(inside or taken))
            for each in (*inside, change.id):
                absent(each)
            names |= dict.fromkeys(earlier, True)
        elif change.effect == "create":
            absent(change.id)
        elif change.id in names:
            names[change.id] = True
        if hit:
            found.append(place)
    return found[::-1]
