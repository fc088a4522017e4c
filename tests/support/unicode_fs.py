"""Mounts a folder so that the Unicode forms of a name are one name, as they are on macOS.

Run it with Debian's Python, which has fusepy: `unicode_fs.py FOLDER PLACE`.
"""

import os
import sys
import unicodedata

if __name__ == "__main__":
    from fusepy import FUSE, Operations

    def real(path):
        found = sys.argv[1]
        for name in filter(None, path.split("/")):
            names = os.listdir(found) if os.path.isdir(found) else []
            alike = {unicodedata.normalize("NFD", each): each for each in names}
            found = os.path.join(found, alike.get(unicodedata.normalize("NFD", name), name))
        return found

    class Folder(Operations):
        def __call__(self, operation, path, *arguments):
            if operation in ("chmod", "chown", "mkdir", "rmdir", "unlink"):
                return getattr(os, operation)(real(path), *arguments)
            return super().__call__(operation, path, *arguments)

        def getattr(self, path, _=None):
            status = os.lstat(real(path))
            return {name: getattr(status, name) for name in dir(status) if name.startswith("st_")}

        def readdir(self, path, _):
            return os.listdir(real(path))

        def rename(self, old, new):
            same = real(old) == real(new)
            folder, name = os.path.split(new)
            os.rename(real(old), os.path.join(real(folder), name) if same else real(new))

        def create(self, path, mode, _=None):
            os.close(os.open(real(path), os.O_CREAT, mode))
            return 0

        def truncate(self, path, size, _=None):
            os.truncate(real(path), size)

        def read(self, path, size, offset, _):
            with open(real(path), "rb") as stream:
                return os.pread(stream.fileno(), size, offset)

        def write(self, path, data, offset, _):
            with open(real(path), "r+b") as stream:
                return os.pwrite(stream.fileno(), data, offset)

    FUSE(Folder(), sys.argv[2], entry_timeout=0, attr_timeout=0, nothreads=True)
