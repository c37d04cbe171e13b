"""Confines this process, and all that it starts, with Linux's Landlock and seccomp. Neither needs a privilege.

Landlock guards files, and other processes' memory and environment. Seccomp refuses what Landlock leaves open, such as
UDP and Unix sockets. This module imports nothing of the package, since it runs in a bare interpreter.

As a script, it takes the rules as JSON, and then a program to become, if any, with its arguments.
"""

import ctypes
import errno
import json
import os
import sys
from collections.abc import Iterator
from contextlib import suppress

_CREATE_RULESET, _ADD_RULE, _RESTRICT_SELF = 444, 445, 446
_PR_SET_NO_NEW_PRIVS, _CAPABILITIES_V3, _CAP_DAC_OVERRIDE = 38, 0x20080522, 1 << 1

# Landlock's rights over files, as in linux/landlock.h.
_EXECUTE, _WRITE_FILE, _READ_FILE, _READ_DIR = 1, 1 << 1, 1 << 2, 1 << 3
_MAKE_CHAR, _MAKE_BLOCK, _TRUNCATE, _IOCTL_DEV = 1 << 6, 1 << 11, 1 << 14, 1 << 15
_OF_FILES = _EXECUTE | _WRITE_FILE | _READ_FILE | _TRUNCATE | _IOCTL_DEV
_RIGHTS_IN_VERSION = {1: 13, 2: 14, 3: 15, 4: 15}
_GUARDS_TRUNCATING, _GUARDS_SIGNALS = 3, 6
_SCOPE_SIGNAL = 1 << 1

# As in seccomp.h and sys/socket.h.
_ALLOW, _ERRNO, _NOTIFY = 0x7FFF0000, 0x00050000, 0x7FC00000
_DIFFERS, _BELOW, _EQUALS, _ABOVE, _MASKED_EQUALS = 1, 2, 4, 6, 7
_AF_INET, _AF_INET6, _SOCK_DGRAM, _SOCK_RAW = 2, 10, 2, 3
_SHARED_WITH_THE_USER = "add_key keyctl request_key shmget shmat shmctl msgget msgsnd msgrcv msgctl semget semop "
_SHARED_WITH_THE_USER += "semtimedop semctl mq_open mq_unlink"
_MODES = "chmod fchmod fchmodat fchmodat2"
_OWNERS = "chown fchown lchown fchownat"
_ATTRIBUTES = "setxattr lsetxattr fsetxattr setxattrat "
_ATTRIBUTES += "removexattr lremovexattr fremovexattr removexattrat file_setattr"
_SIGNALS = "kill tkill tgkill rt_sigqueueinfo rt_tgsigqueueinfo pidfd_send_signal"
_OF_A_PROCESS = "prlimit64 sched_setaffinity sched_setscheduler sched_setparam sched_setattr"
_NEWER_THAN_LIBSECCOMP = {"fchmodat2": 452, "setxattrat": 463, "removexattrat": 466, "file_setattr": 469}

_Condition = tuple[int, int, int, int]
"""An argument's position, a comparison, and its two operands."""


class _Comparison(ctypes.Structure):
    _fields_ = (("position", ctypes.c_uint), ("how", ctypes.c_int), ("a", ctypes.c_uint64), ("b", ctypes.c_uint64))


class _PathRule(ctypes.Structure):
    _fields_ = (("rights", ctypes.c_uint64), ("descriptor", ctypes.c_int32))


def confine(rules: str, *, hands_over_modes: bool = False) -> tuple[int, dict[int, str]] | None:
    """`rules` is {read, write, network} as JSON. Raises `OSError`, and then nothing may be started.

    With `hands_over_modes`, it returns the listener and the names that `_modes.serve` takes, if it can have a listener.
    """
    given, libc = json.loads(rules), ctypes.CDLL(None, use_errno=True)
    seccomp = ctypes.CDLL("libseccomp.so.2")
    version = _system_call(libc, _CREATE_RULESET, 0, 0, 1)
    _checked(libc.prctl(_PR_SET_NO_NEW_PRIVS, *map(ctypes.c_ulong, (1, 0, 0, 0))))
    _drop_capabilities(libc)
    _restrict_files(libc, version, given["read"], given["write"])
    if hands_over_modes:
        with suppress(OSError):  # libseccomp is too old, or the container's runtime has the only listener
            listener = _restrict_system_calls(seccomp, version, given["network"], _NOTIFY)
            return listener, {_number(seccomp, name): name for name in _MODES.split()}
    _restrict_system_calls(seccomp, version, given["network"])
    return None


def _checked(result: int) -> int:
    if result < 0:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
    return result


def _system_call(libc: ctypes.CDLL, *words: int) -> int:
    return _checked(libc.syscall(*map(ctypes.c_long, words)))


def _drop_capabilities(libc: ctypes.CDLL) -> None:
    """Root keeps only its right to other users' files, which Landlock bounds."""
    header, held = (ctypes.c_uint32 * 2)(_CAPABILITIES_V3, 0), (ctypes.c_uint32 * 6)()
    _checked(libc.capget(header, held))
    kept = held[0] & _CAP_DAC_OVERRIDE
    _checked(libc.capset(header, (ctypes.c_uint32 * 6)(kept, kept)))


def _restrict_files(libc: ctypes.CDLL, version: int, read: list[str], write: list[str]) -> None:
    known = (1 << _RIGHTS_IN_VERSION.get(version, 16)) - 1
    handled = (ctypes.c_uint64 * 3)(known, 0, _SCOPE_SIGNAL if version >= _GUARDS_SIGNALS else 0)
    ruleset = _system_call(libc, _CREATE_RULESET, ctypes.addressof(handled), ctypes.sizeof(handled), 0)
    for paths, rights in ((read, _EXECUTE | _READ_FILE | _READ_DIR), (write, known & ~(_MAKE_CHAR | _MAKE_BLOCK))):
        for path in paths:
            with suppress(FileNotFoundError, NotADirectoryError, PermissionError):  # so it stays out of reach
                # A program may have made an entry of the working folder, as a link to anywhere.
                descriptor = os.open(path, os.O_PATH if os.path.isabs(path) else os.O_PATH | os.O_NOFOLLOW)
                rule = _PathRule(rights if os.path.isdir(descriptor) else rights & _OF_FILES, descriptor)
                _system_call(libc, _ADD_RULE, ruleset, 1, ctypes.addressof(rule), 0)
                os.close(descriptor)
    _system_call(libc, _RESTRICT_SELF, ruleset, 0)
    os.close(ruleset)


def _refusals(version: int, network: bool) -> Iterator[tuple[str, int, _Condition | None]]:
    """System calls, the error that they give, and on what condition."""
    if network:
        yield "socket", errno.EACCES, (0, _BELOW, _AF_INET, 0)
        yield "socket", errno.EACCES, (0, _ABOVE, _AF_INET6, 0)
        yield from (("socket", errno.EACCES, (0, _EQUALS, family, 0)) for family in range(_AF_INET + 1, _AF_INET6))
    else:
        yield "socket", errno.EACCES, None
    # Either end of such a pair could send to any Unix socket.
    yield from (("socketpair", errno.EACCES, (1, _MASKED_EQUALS, 0xF, kind)) for kind in (_SOCK_DGRAM, _SOCK_RAW))
    yield "io_uring_setup", errno.ENOSYS, None  # it can open a socket without `socket`
    yield _SHARED_WITH_THE_USER, errno.EACCES, None
    yield _OF_A_PROCESS, errno.EPERM, (0, _DIFFERS, 0, 0)
    # Landlock would allow these on any of the user's files. The first report success, since tar stops otherwise.
    yield _OWNERS, 0, None
    yield _ATTRIBUTES, errno.ENOTSUP, None  # so cp and tar set a mode with chmod, and not as an access list
    if version < _GUARDS_SIGNALS:
        yield _SIGNALS, errno.EPERM, (0, _DIFFERS, os.getpid(), 0)
    if version < _GUARDS_TRUNCATING:
        yield "truncate openat2", errno.ENOSYS, None
        for name, flags_at in (("open", 1), ("openat", 2)):
            for mode in (os.O_RDONLY, os.O_ACCMODE):
                yield name, errno.EACCES, (flags_at, _MASKED_EQUALS, os.O_TRUNC | os.O_ACCMODE, os.O_TRUNC | mode)


def _number(seccomp: ctypes.CDLL, name: str) -> int:
    return _NEWER_THAN_LIBSECCOMP.get(name) or int(seccomp.seccomp_syscall_resolve_name(name.encode()))


def _restrict_system_calls(seccomp: ctypes.CDLL, version: int, network: bool, on_modes: int = _ERRNO) -> int:
    """By default a change of mode is ignored, as one of the owner is. Returns the listener that `_NOTIFY` makes."""
    seccomp.seccomp_init.restype = ctypes.c_void_p
    rules, results = ctypes.c_void_p(seccomp.seccomp_init(_ALLOW)), []
    refusals = [(names, _ERRNO | error, condition) for names, error, condition in _refusals(version, network)]
    for names, action, condition in [*refusals, (_MODES, on_modes, None)]:
        comparisons = (_Comparison * 1)(_Comparison(*condition)) if condition else None
        for name in names.split():
            number = _number(seccomp, name)
            results.append(seccomp.seccomp_rule_add_array(rules, action, number, bool(condition), comparisons))
    if failure := min(results) or seccomp.seccomp_load(rules):
        raise OSError(-failure, f"seccomp: {os.strerror(-failure)}")
    return int(seccomp.seccomp_notify_fd(rules)) if on_modes == _NOTIFY else -1


if __name__ == "__main__":
    try:
        confine(sys.argv[1])
        if sys.argv[2:]:
            os.execv(sys.argv[2], sys.argv[2:])
    except OSError as error:
        sys.exit(str(error))
