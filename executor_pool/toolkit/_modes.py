"""Changes files' modes for a confined program, within the folders that it may write.

Landlock does not guard modes, and seccomp cannot read a path. So the kernel hands each such system call to the
launcher, which makes the change itself and never lets the program's own call go on. This module imports nothing of the
package, since it runs in a bare interpreter.
"""

import ctypes
import errno
import fcntl
import os
import select
import struct
from contextlib import suppress

# As in linux/seccomp.h and fcntl.h.
_RECEIVE, _SEND = 0xC0502100, 0xC0182101
_REQUEST, _REPLY = struct.Struct("QIIiIQ6Q"), struct.Struct("QqiI")
_AT_CWD, _AT_NO_FOLLOW, _AT_EMPTY_PATH = -100, 0x100, 0x1000
_LONGEST_PATH = 4096
_WITHOUT_SET_ID = 0o1777


def serve(listener: int, names: dict[int, str], writable: list[str]) -> None:
    """Until the program and all that it started have ended. `names` are those of the system calls, by number."""
    named = [os.path.realpath(path) for path in writable if os.path.isabs(path) and os.path.isdir(path)]
    own = [os.path.abspath(path) for path in writable if not os.path.isabs(path)]  # a link there is not followed
    roots = tuple(os.path.join(path, "") for path in named + own)
    (waiting := select.poll()).register(listener, select.POLLIN)
    while waiting.poll()[0][1] & select.POLLIN:
        with suppress(FileNotFoundError):  # a signal has interrupted the call
            fcntl.ioctl(listener, _RECEIVE, request := bytearray(_REQUEST.size))
            request_id, pid, _, number, _, _, *arguments = _REQUEST.unpack(request)
            try:
                _change(*_meant(f"/proc/{pid}", names[number], arguments), roots)
                error = 0
            except (OSError, ValueError, OverflowError) as refusal:
                error = getattr(refusal, "errno", None) or errno.EFAULT
            fcntl.ioctl(listener, _SEND, bytearray(_REPLY.pack(request_id, 0, -error, 0)))


def _meant(process: str, name: str, arguments: list[int]) -> tuple[str, int, int]:
    """The path by which this process reaches the file, the flags to open it with, and the new mode."""
    if name == "fchmod":
        return f"{process}/fd/{ctypes.c_int(arguments[0]).value}", 0, arguments[1]
    folder, address, mode, flags = [_AT_CWD, *arguments][:4] if name == "chmod" else arguments[:4]
    folder, flags = ctypes.c_int(folder).value, flags if name == "fchmodat2" else 0
    with open(f"{process}/mem", "rb", buffering=0) as memory:
        path = os.fsdecode(os.pread(memory.fileno(), _LONGEST_PATH, address).partition(b"\0")[0])
    start = f"{process}/cwd" if folder == _AT_CWD else f"{process}/fd/{folder}"
    if not path:
        return start if flags & _AT_EMPTY_PATH else "", 0, mode
    if path.startswith("/proc/self/"):  # as the C library names a file that it has opened
        path = process + path.removeprefix("/proc/self")
    return os.path.join(start, path), os.O_NOFOLLOW if flags & _AT_NO_FOLLOW else 0, mode


def _change(path: str, flags: int, mode: int, roots: tuple[str, ...]) -> None:
    """The file is opened first, so that the one which is checked is the one which is changed."""
    descriptor = os.open(path, os.O_PATH | flags)
    try:
        opened = f"/proc/self/fd/{descriptor}"
        if not f"{os.readlink(opened)}/".startswith(roots):
            raise OSError(errno.EPERM, "outside the sandbox")
        os.chmod(opened, mode & _WITHOUT_SET_ID)
    finally:
        os.close(descriptor)
