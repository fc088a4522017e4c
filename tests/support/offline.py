"""Runs a command in a network namespace that has only loopback, where that is allowed."""

import fcntl
import os
import shutil
import socket
import struct
import subprocess
import sys

SIOCSIFFLAGS, IFF_UP_LOOPBACK_RUNNING = 0x8914, 0x49

if __name__ == "__main__":
    command = sys.argv[1:]
    if command[0] == "--inside":
        with socket.socket() as control:
            fcntl.ioctl(
                control, SIOCSIFFLAGS, struct.pack("16sH22x", b"lo", IFF_UP_LOOPBACK_RUNNING)
            )
        command = command[1:]
    elif (
        shutil.which("unshare")
        and not subprocess.run(["unshare", "-n", "true"], capture_output=True).returncode
    ):
        command = ["unshare", "-n", sys.executable, "-m", __spec__.name, "--inside", *command]
    else:
        print("No network namespace can be made here; only the refusing proxy guards the tests.")
    sys.stdout.flush()
    os.execvp(command[0], command)
