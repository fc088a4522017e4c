"""What a path's name says about it, and how the disk spells it."""

import os
import unicodedata
from collections.abc import Iterator

VERSION_CONTROL = frozenset((".git", ".jj", ".hg", ".svn", ".sl", ".bzr"))
"""Where these tools keep their records, which Backout never copies or edits."""
MAX_DEPTH = 120
_MAX_FOLDER_BYTES = os.pathconf("/", "PC_PATH_MAX") - 257
"""Any name still fits after a folder's path of this length."""


def is_inside(path: str, root: str) -> bool:
    return path == root or path.startswith(root.rstrip("/") + "/")


def folders_above(path: str) -> Iterator[str]:
    """Of an absolute path, innermost first, without `/`."""
    while path := path.rpartition("/")[0]:
        yield path


def in_version_control(path: str) -> bool:
    return not VERSION_CONTROL.isdisjoint(path.casefold().split("/"))


def is_terraform_state(name: str) -> bool:
    return name.endswith(".tfstate") or ".tfstate." in name


def is_too_deep(folder: str) -> bool:
    """Whether what is in it may be out of reach of the system's calls, or slow to reach."""
    return folder.count("/") >= MAX_DEPTH or len(os.fsencode(folder)) > _MAX_FOLDER_BYTES


def folded(name: str) -> str:
    """Equal for names that some file system takes for the same."""
    return unicodedata.normalize("NFD", name.casefold())


def spelled(path: str) -> str:
    """The path with its last name as the disk has it, where that ignores case or Unicode form."""
    folder, name = os.path.split(path)
    forms = {name.swapcase(), *(unicodedata.normalize(form, name) for form in ("NFC", "NFD"))}
    if not any(os.path.lexists(os.path.join(folder, form)) for form in forms - {name}):
        return path
    names = [child.name for child in listing(folder)]
    if name in names or not os.path.lexists(path):
        return path
    return os.path.join(folder, next((n for n in names if folded(n) == folded(name)), name))


def listing(folder: str) -> list[os.DirEntry[str]]:
    try:
        with os.scandir(folder) as children:
            return list(children)
    except (FileNotFoundError, NotADirectoryError, PermissionError):
        return []


def is_real_folder(path: str) -> bool:
    """A folder that is reached through no link."""
    return os.path.isdir(path) and os.path.realpath(path) == path


def is_litter(path: str) -> bool:
    """A file manager leaves it in any folder that a person looks at."""
    return os.path.basename(path).lower() in (".ds_store", "thumbs.db", "desktop.ini")
