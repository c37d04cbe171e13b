"""How a node ends its running calls once it has been told to leave.

A call that is safe to repeat gets the grace period. A write gets its own timeout, since to cut it short would leave it
`unknown`.
"""

import asyncio
import logging
import os
import signal
import subprocess
import sys
import threading
import time
from collections.abc import Iterable

from ..tools.tool import KILL_MARGIN, Tool
from .slots import Slots

_log = logging.getLogger(__name__)

_EXIT_SECONDS = 8  # after the last call's time, for hard kills, the last reports and the end of the lifespan
_LOOK_SECONDS = 0.1


class Departure:
    def __init__(self, slots: Slots) -> None:
        self._slots = slots
        self.second_node: subprocess.Popen[bytes] | None = None
        """The worker's other node. This process outlasts it, since a container ends with its first process."""

    def begin(self, grace: float, tools: Iterable[Tool]) -> None:
        """It and `cut_short` are called on an event loop that no tool can block."""
        longest = max((tool.options.timeout + KILL_MARGIN for tool in tools if tool.spec.effect != "read"), default=0)
        asyncio.get_running_loop().call_later(grace, self._end_grace, time.monotonic() + longest, True)

    def cut_short(self) -> None:
        self._end_grace(0)

    def cut_second_node_short(self) -> None:
        """Safe in a signal handler."""
        if self.second_node:
            self.second_node.send_signal(signal.SIGQUIT)

    def exit(self, why: str, code: int) -> None:
        """Ends the process at once, where Python would wait for every tool's thread."""
        self._outlast_second_node()
        _log.warning("Exiting now. %s", why)
        for stream in filter(None, (sys.__stdout__, sys.__stderr__)):
            stream.flush()
        os._exit(code)

    def _end_grace(self, writes_till: float, is_first: bool = False) -> None:
        writes = self._slots.running_writes()
        if not writes or time.monotonic() >= writes_till:
            self._slots.abandon()
            return self._exit_soon()
        if is_first:
            _log.info("Waiting for %d writes, each up to its timeout. SIGQUIT cuts them short.", writes)
        self._slots.hand_back()
        asyncio.get_running_loop().call_later(_LOOK_SECONDS, self._end_grace, writes_till)

    def _outlast_second_node(self) -> None:
        if self.second_node:
            self.second_node.wait()

    def _exit_soon(self) -> None:
        def exit_if_hung() -> None:
            self._outlast_second_node()
            time.sleep(_EXIT_SECONDS)
            self.exit("The shutdown hung; leases will lapse.", 1)

        threading.Thread(target=exit_if_hung, daemon=True).start()
