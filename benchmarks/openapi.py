"""The time and memory that mounting a large API takes: python -m benchmarks.openapi DESCRIPTION

GitHub's description is generated/api.github.com.json in the npm package @octokit/openapi. No request is sent.
"""

import argparse
import resource
import time
from pathlib import Path

from executor_pool import Registry, toolkit

from .stage import Finding, print_findings


def main(description: Path) -> None:
    registry, began, spent = Registry(), time.monotonic(), time.process_time()
    left_out = toolkit.mount_openapi(registry, description, base_url="http://127.0.0.1:9")
    registry._check()
    seconds, spent = time.monotonic() - began, time.process_time() - spent
    megabytes = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024 / 1e6
    mounted = len(registry._tools)
    share = mounted / (total := mounted + len(left_out))
    print_findings(
        [
            Finding("time to mount", f"{seconds:.2f} s, with {spent:.2f} s of CPU", "under 5 s", seconds < 5),
            Finding("the process's peak memory", f"{megabytes:.0f} MB", "under 300 MB", megabytes < 300),
            Finding("operations mounted", f"{mounted:,} of {total:,}, {share:.1%}", "at least 99%", share >= 0.99),
        ]
    )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("description", type=Path, help="an OpenAPI description, in JSON or YAML")
    main(parser.parse_args().description)
