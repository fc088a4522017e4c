"""What runs in a caller's own process, before every step: the standard library only.

Start-up time is most of a step's cost, so import only what the usual path needs.
"""
