"""A real Redis Cluster on loopback, and what its operator does to it."""

from contextlib import contextmanager

import redis
from redis.crc import key_slot

from executor_pool.local.servers import free_port

from .processes import RedisServer, wait_for

SLOTS = 16384
_KEYS_AT_ONCE = 500


def slot_of(namespace):
    return key_slot(namespace.encode())


def node_options(bus_port):
    """No node is given up for being slow, so a failover comes only when it is asked for."""
    words = f"--cluster-enabled yes --cluster-port {bus_port} --cluster-node-timeout 120000"
    words += " --cluster-ping-interval 200 --cluster-replica-validity-factor 0 --cluster-allow-replica-migration no"
    return [*words.split(), "--repl-diskless-sync-delay", "0"]


class ClusterAdmin:
    """Nodes are named by their ports."""

    def __init__(self, ports):
        self.ports = ports

    def ask(self, port, *words):
        """The reply as the wire gives it."""
        connection = redis.Connection(host="127.0.0.1", port=port, protocol=2, decode_responses=True)
        try:
            connection.send_command(*words)
            return connection.read_response()
        finally:
            connection.disconnect()

    def form(self, masters, replicas):
        """The masters share the slots evenly. `replicas` gives each replica's master."""
        for number, port in enumerate([*replicas, *masters]):  # a node whose epoch goes down may be taken for stale
            self.ask(port, "CLUSTER", "SET-CONFIG-EPOCH", number + 1)
        for number, port in enumerate(masters):
            first, end = (SLOTS * edge // len(masters) for edge in (number, number + 1))
            self.ask(port, "CLUSTER", "ADDSLOTSRANGE", first, end - 1)
        for number, port in enumerate(self.ports):
            for other in self.ports[:number]:
                bus_port = self.ask(other, "CONFIG", "GET", "cluster-port")[1]
                self.ask(port, "CLUSTER", "MEET", "127.0.0.1", other, bus_port)
        self.wait_until_agreed()
        for replica, master in replicas.items():
            self.ask(replica, "CLUSTER", "REPLICATE", self.id_of(master))
        for replica in replicas:
            wait_for(lambda: self.is_in_step(replica))  # noqa: B023
        self.wait_until_agreed()

    def wait_until_agreed(self):
        def view(port):
            nodes = [line for line in self.ask(port, "CLUSTER", "NODES").splitlines() if "handshake" not in line]
            lines = [line.partition("[")[0].split() for line in nodes]  # only a node itself tells of its open moves
            is_well = "cluster_state:ok" in self.ask(port, "CLUSTER", "INFO") and len(lines) == len(self.ports)
            return is_well and frozenset(
                (name, flags.removeprefix("myself,"), master, *rest[4:]) for name, _, flags, master, *rest in lines
            )

        wait_for(lambda: len(views := set(map(view, self.ports))) == 1 and all(views))

    def id_of(self, port):
        return self.ask(port, "CLUSTER", "MYID")

    def is_master(self, port):
        return self.ask(port, "ROLE")[0] == "master"

    def masters(self):
        return [port for port in self.ports if self.is_master(port)]

    def is_in_step(self, replica):
        return "master_link_status:up" in self.ask(replica, "INFO", "replication")

    def master_of(self, slot):
        ranges = self.ask(self.ports[0], "CLUSTER", "SLOTS")
        (owner,) = (master[2] for first, last, master, *_ in ranges if first <= slot <= last)
        return next(port for port in self.ports if self.id_of(port) == owner)

    def promote(self, replica, *how):
        self.ask(replica, "CLUSTER", "FAILOVER", *how)
        wait_for(lambda: self.is_master(replica))

    @contextmanager
    def cut_off(self, replica, master):
        """The replica has all that its master had before, and gets nothing meanwhile."""
        offset = self.ask(master, "ROLE")[1]
        wait_for(lambda: self.ask(replica, "ROLE")[4] >= offset)
        self.ask(replica, "CONFIG", "SET", "masteruser", "nobody", "masterauth", "wrong")
        self.ask(master, "CLIENT", "KILL", "TYPE", "replica")
        try:
            yield
        finally:
            self.ask(replica, "CONFIG", "SET", "masteruser", "", "masterauth", "")

    def begin_move(self, slot, source, target):
        self.ask(target, "CLUSTER", "SETSLOT", slot, "IMPORTING", self.id_of(source))
        self.ask(source, "CLUSTER", "SETSLOT", slot, "MIGRATING", self.id_of(target))

    def keys(self, slot, port):
        return self.ask(port, "CLUSTER", "GETKEYSINSLOT", slot, 10**9)

    def move_keys(self, keys, source, target):
        for start in range(0, len(keys), _KEYS_AT_ONCE):
            some = keys[start : start + _KEYS_AT_ONCE]
            self.ask(source, "MIGRATE", "127.0.0.1", target, "", 0, 60_000, "REPLACE", "KEYS", *some)

    def end_move(self, slot, source, target):
        """Moves the keys that are left, and then the slot, as `redis-cli --cluster reshard` does."""
        while keys := self.keys(slot, source):
            self.move_keys(keys, source, target)
        for port in (target, source):
            self.ask(port, "CLUSTER", "SETSLOT", slot, "NODE", self.id_of(target))
        self.wait_until_agreed()

    def give_up_move(self, slot, source, target):
        """Moves back the keys that the target has."""
        self.ask(source, "CLUSTER", "SETSLOT", slot, "STABLE")
        self.ask(target, "CLUSTER", "SETSLOT", slot, "IMPORTING", self.id_of(source))
        self.move_keys(self.keys(slot, target), target, source)
        self.ask(target, "CLUSTER", "SETSLOT", slot, "STABLE")

    def move_atomically(self, slot, source, target):
        """Key by key on a server that has no other way: Redis before 8.4, and Valkey before 9."""
        commands = self.ask(source, "CLUSTER", "HELP")
        if any(line.startswith("MIGRATION") for line in commands):
            self.ask(target, "CLUSTER", "MIGRATION", "IMPORT", slot, slot)
        elif any(line.startswith("MIGRATESLOTS") for line in commands):
            self.ask(source, "CLUSTER", "MIGRATESLOTS", "SLOTSRANGE", slot, slot, "NODE", self.id_of(target))
        else:
            self.begin_move(slot, source, target)
            self.end_move(slot, source, target)
        wait_for(lambda: self.master_of(slot) == target)
        self.wait_until_agreed()


class Cluster(ClusterAdmin):
    """Three masters, of which the first `replicated` have a replica. `options` gives a node's further options."""

    def __init__(self, folder, replicated=0, options=lambda: (), program="redis-server"):
        self.servers = {}
        try:
            for number in range(3 + replicated):
                (own := folder / f"node-{number}").mkdir()
                server = RedisServer(own, *node_options(free_port()), *options(), program=program)
                self.servers[server.port] = server
            super().__init__(list(self.servers))
            self.form(self.ports[:3], dict(zip(self.ports[3:], self.ports, strict=False)))
        except BaseException:
            self.kill()
            raise

    def namespace_on(self, master, stem):
        return next(name for number in range(1000) if self.master_of(slot_of(name := f"{stem}{number}")) == master)

    def kill(self):
        for server in self.servers.values():
            server.kill()
