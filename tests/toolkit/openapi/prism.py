"""Has Prism, an independent validator, judge the requests of mounted operations: make prism"""

import json
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from executor_pool import Registry, toolkit
from executor_pool.local.servers import free_port
from executor_pool.testing import LocalPool
from executor_pool.toolkit._openapi.document import Document

from .cases import CLAIM, SHOP, SHOP_CALLS, STYLES, VALUES, with_all_styles


def prism_can_judge(place, style, explode, kind, text):
    """It ignores cookies, stops on a comma in a path, and misreads spaces as delimiters and two styles of object."""
    is_odd_object = kind == "object" and style in ("pipeDelimited", "label")
    return not (place == "cookie" or (place == "path" and "," in text) or style == "spaceDelimited" or is_odd_object)


CALLS = {
    **{tool: {"v": VALUES[case[3]]} for tool, case in STYLES.items() if prism_can_judge(*case)},
    **{tool: arguments for tool, (arguments, *_) in SHOP_CALLS.items()},
    # In a form it reads no repeated field and no JSON part. Below a recursive reference it requires readOnly fields.
    "refund": {"body": {"amount": 5, "note": "a&b=c +é", "labels": {"by": "ann"}}},
    "claim": {"body": {name: CLAIM[name] for name in ("reason", "receipt")}},
    "categories_add": {"body": {"name": "a", "children": [{"id": "1", "name": "b"}]}},
}


def judged(description, folder):
    """Each call's result; and that of a request which breaks the description, to show that Prism looks."""
    (path := folder / "api.json").write_text(json.dumps(description))
    port, log, registry = free_port(), folder / "prism.log", Registry()
    toolkit.mount_openapi(registry, path, base_url=(url := f"http://127.0.0.1:{port}"), max_attempts=1, breaker=None)
    toolkit.http_get(registry, url)
    command = ["prism", "mock", "--errors", "--no-multiprocess", "--host", "127.0.0.1", "--port", str(port), path]
    with log.open("w") as output, subprocess.Popen(command, stdout=output, stderr=output) as prism:
        try:
            while "is listening" not in log.read_text():
                if prism.poll() is not None:
                    sys.exit(log.read_text())
                time.sleep(0.1)
            with LocalPool(registry) as pool:
                results = {}
                for tool, arguments in CALLS.items():
                    results[tool] = pool.call(tool, arguments)
                    if prism.poll() is not None:
                        sys.exit(f"Prism has stopped, at {tool}: {log.read_text()[-2000:]}")
                return results, pool.call("http_get", {"url": f"{url}/query_form_list?v=x"})
        finally:
            prism.terminate()


def main():
    description = dict(Document(SHOP).root, servers=[])
    description["paths"] |= with_all_styles()["paths"]
    with tempfile.TemporaryDirectory() as folder:
        results, wrong = judged(description, Path(folder))
    refused = {tool: result.error.message for tool, result in results.items() if result.error}
    for tool, message in refused.items():
        print(f"{tool}: {message}")
    print(f"Prism took {len(results) - len(refused)} of {len(results)} requests.")
    assert wrong.error and wrong.error.code == "http_422", "Prism has let a wrong request pass."
    sys.exit(bool(refused))


if __name__ == "__main__":
    main()
