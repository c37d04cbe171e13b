"""Ready-made tools that need more of the image than the samples do. The check mounts this file into a worker."""

from pathlib import Path

from executor_pool import File, Registry, toolkit

WORK = Path("/tmp/work")
WORK.mkdir(exist_ok=True)

registry = Registry()
toolkit.run_command(registry, ["python", "sh"], cwd=WORK)
toolkit.run_command(registry, ["python", "sh"], cwd=WORK, name="run_unconfined", sandbox=False)
toolkit.run_code(registry)


@registry.tool(effect="read")
def repeat(text: str, times: int) -> File:
    return File(text * times, "repeated.txt")
