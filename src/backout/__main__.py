"""`python -m backout`."""

from backout.cli.entry import main

main()
