"""`python -m benchmarks.kills.worker SYSTEM URL default|safest` runs one of that system's workers."""

import asyncio
import importlib
import os
import sys

if __name__ == "__main__":
    assert os.getpgrp() == os.getpid(), "It kills its process group, so it must have one of its own."
    system, url, settings = sys.argv[1:]
    running = importlib.import_module(f"benchmarks.kills.peer_{system}").work(url, settings == "safest")
    if running:  # its `work` is async
        asyncio.run(running)
