import subprocess


def outcome(result):
    """The status, or the error's code with it."""
    return f"{result.status}: {result.error.code}" if result.error else str(result.status)


def is_running(pid):
    """An orphan that has ended may stay a zombie where nothing reaps it."""
    state = subprocess.run(["ps", "-o", "stat=", "-p", str(pid)], capture_output=True, text=True).stdout.strip()
    return bool(state) and not state.startswith("Z")
