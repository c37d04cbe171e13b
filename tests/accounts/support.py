import redis

from ..support.processes import wait_for

_READS = {
    b"string": ("GET",),
    b"hash": ("HGETALL",),
    b"list": ("LRANGE", 0, -1),
    b"set": ("SMEMBERS",),
    b"zset": ("ZRANGE", 0, -1),
    b"stream": ("XRANGE", "-", "+"),
}


def waiting(handle, but_not=None):
    """The state of a call, once it asks its user for something."""

    def prompted():
        state = handle.state()
        assert not state.status.ended, handle.result()
        return (state.account or state.role == "user") and (but_not is None or state.connect_url != but_not) and state

    return wait_for(prompted)


def everything_in(url, namespace=""):
    """All that Redis holds, as text."""
    with redis.Redis.from_url(url) as server:
        found = ((key, _READS.get(server.type(key))) for key in server.scan_iter(f"{namespace}*", 1000))
        return repr([(key, server.execute_command(read[0], key, *read[1:])) for key, read in found if read])
