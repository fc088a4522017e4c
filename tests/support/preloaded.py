"""The module that the tests' fork server imports."""

from backout.cli.warm import preload

preload()
