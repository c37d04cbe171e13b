"""A filter of system calls like the one that Docker gives a container without capabilities."""

import ctypes
import errno
import json
from pathlib import Path

_PROFILE = Path("/usr/share/containers/seccomp.json")  # buildah's, which descends from Docker's
_ONLY_DOCKER_REFUSES = {
    *("unshare", "setns", "clone3", "keyctl", "pidfd_getfd"),
    *("mount", "umount", "umount2", "pivot_root", "mount_setattr", "move_mount", "open_tree"),
    *("fsconfig", "fsmount", "fsopen", "fspick"),
}
_ALLOW, _ERRNO, _MASKED_EQUALS = 0x7FFF0000, 0x00050000, 7  # as in seccomp.h
_NEW_NAMESPACES = 0x7E020000  # the CLONE_NEW flags of sched.h


def write_filter(file):
    """Writes the compiled filter, for `bwrap --seccomp`. What it does not allow fails as a call that Linux lacks."""
    rules = json.loads(_PROFILE.read_text())["syscalls"]
    allowing = [rule for rule in rules if rule["action"] == "SCMP_ACT_ALLOW" and "caps" not in rule["includes"]]
    names = {name for rule in allowing for name in rule["names"]} - _ONLY_DOCKER_REFUSES
    library = ctypes.CDLL("libseccomp.so.2")
    library.seccomp_init.restype = ctypes.c_void_p
    context = ctypes.c_void_p(library.seccomp_init(_ERRNO | errno.ENOSYS))
    no_namespace = (ctypes.c_uint32 * 6)(0, _MASKED_EQUALS, _NEW_NAMESPACES)  # a scmp_arg_cmp on the first argument
    for name in names:
        if (number := library.seccomp_syscall_resolve_name(name.encode())) >= 0:  # or this processor has no such call
            assert library.seccomp_rule_add_array(context, _ALLOW, number, name == "clone", no_namespace) == 0
    assert library.seccomp_export_bpf(context, file.fileno()) == 0
