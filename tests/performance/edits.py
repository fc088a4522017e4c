"""Random edits of a tree, from few enough names that they collide."""

import mmap
import os
import shutil
from contextlib import ExitStack, suppress

NAMES = ("a", "b", "c", "d e", "new\nline", os.fsdecode(b"\xff"), "x.tfstate")
FOLDERS = (*NAMES[:4], "node_modules", "__pycache__", ".git")


class Editor(ExitStack):
    """`outside` is a folder beside the workspace, on the same file system."""

    def __init__(self, root, outside, random):
        super().__init__()
        self.root, self.outside, self.random = root, outside, random
        self.edits = [getattr(self, name) for name in dir(self) if name.startswith("edit_")]
        self.edits += [self.edit_create_nested, self.edit_create]  # Or the tree would stay tiny.

    def edit(self):
        """Returns what it tried. Many edits make no sense for the path that they drew."""
        chosen = self.random.choice(self.edits)
        with suppress(OSError, ValueError):
            chosen()
        return chosen.__name__

    def edit_create(self):
        self._write(self._fresh(NAMES), "xb")

    def edit_create_nested(self):
        folder = os.path.join(self._folder(), *self.random.choices(FOLDERS, k=3))
        os.makedirs(folder)
        for name in self.random.sample(NAMES, 3):
            self._write(os.path.join(folder, name), "xb")

    def edit_append(self):
        self._write(self._file(), "ab")

    def edit_keeping_size_and_time(self):
        path = self._file()
        status = os.stat(path)
        self._write(path, "r+b")
        os.utime(path, ns=(status.st_atime_ns, status.st_mtime_ns))

    def edit_truncate(self):
        os.truncate(self._file(), 9)

    def edit_save_by_rename(self):
        self._write(self.outside / "draft", "wb")
        os.replace(self.outside / "draft", self._file())

    def edit_rename(self):
        os.rename(self._any(), self._fresh(FOLDERS))

    def edit_swap(self):
        one, other, aside = self._any(), self._any(), self._outside_name()
        for source, destination in ((one, aside), (other, one), (aside, other)):
            os.rename(source, destination)

    def edit_move_out(self):
        os.rename(self._any(), self._outside_name())

    def edit_move_in(self):
        os.rename(self._pick(self.outside, os.path.lexists), self._fresh(FOLDERS))

    def edit_remove(self):
        path = self._any()
        shutil.rmtree(path) if _is_folder(path) else os.unlink(path)

    def edit_replace_with_link(self):
        path = self._any()
        os.rename(path, aside := self._outside_name())
        os.symlink(aside, path)

    def edit_mode(self):
        os.chmod(self._plain(), self.random.choice((0o700, 0o750, 0o755)))

    def edit_attribute(self):
        os.setxattr(self._plain(), "user.note", self.random.randbytes(4))

    def edit_through_a_passing_hard_link(self):
        name = self.random.choice((self._fresh(NAMES), self._outside_name()))
        os.link(self._file(copied=True), name)
        self._write(name, "ab")
        os.unlink(name)

    def edit_hard_link(self):
        os.link(self._file(copied=True), self._outside_name())

    def edit_outside(self):
        path = self._pick(self.outside, _is_file)
        if not self._in_regenerable(path):
            self._write(path, "ab")

    def edit_through_a_map_that_stays(self):
        with open(self._file(copied=True), "r+b") as stream:
            self.enter_context(mmap.mmap(stream.fileno(), 0))[:8] = self.random.randbytes(8)

    def _in_regenerable(self, path):
        """Those folders are not watched for writes through a name that lies elsewhere."""
        inside = (each for each in _everything(self.root) if "/node_modules/" in each)
        return any(os.lstat(each).st_ino == os.lstat(path).st_ino for each in inside)

    def _write(self, path, mode):
        with open(path, mode) as stream:
            stream.write(self.random.randbytes(8))

    def _any(self):
        return self._pick(self.root, os.path.lexists)

    def _plain(self):
        return self._pick(self.root, lambda path: _is_plain(path) and not self._has_twin(path))

    def _file(self, *, copied=False):
        unfit = self._in_regenerable if copied else self._has_twin
        return self._pick(self.root, lambda path: _is_file(path) and not unfit(path))

    def _has_twin(self, path):
        return _is_file(path) and os.stat(path).st_nlink > 1 and self._in_regenerable(path)

    def _folder(self):
        return self.random.choice([self.root, *filter(_is_folder, _everything(self.root))])

    def _fresh(self, names):
        return os.path.join(self._folder(), self.random.choice(names))

    def _outside_name(self):
        return self.outside / self.random.randbytes(6).hex()

    def _pick(self, top, fits):
        paths = _everything(top)
        self.random.shuffle(paths)
        if path := next(filter(fits, paths), None):
            return path
        raise FileNotFoundError(top)


def _everything(top):
    return sorted(os.path.join(at, n) for at, dirs, files in os.walk(top) for n in dirs + files)


def _is_plain(path):
    return not os.path.islink(path)


def _is_file(path):
    return _is_plain(path) and os.path.isfile(path)


def _is_folder(path):
    return _is_plain(path) and os.path.isdir(path)
