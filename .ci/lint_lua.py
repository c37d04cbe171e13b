"""Runs luacheck on the ledger's library as Redis gets it, and names each finding by its own file and line."""

import re
import subprocess
import sys

from executor_pool.ledger import library

# Redis gives the first four. The library's frame gives the others.
GLOBALS = ("redis", "cjson", "struct", "bit", "prefix", "DIGEST")
# Shadowing an outer name, as every `error` and `first` does, is the Lua's habit.
IGNORED = ("42.", "43.")

pieces = library.pieces(migrates=True)
places = [f"{path}:{number + 1}" for path, text in pieces for number in range(text.count("\n"))]
command = ["luacheck", "-", "--std", "lua51", "--formatter", "plain", "--codes", "--no-max-line-length"]
command += ["--read-globals", *GLOBALS, "--ignore", *IGNORED]
done = subprocess.run(command, input="".join(text for _, text in pieces), capture_output=True, text=True)
print(re.sub(r"(?m)^stdin:(\d+)", lambda line: places[int(line[1]) - 1], done.stdout) + done.stderr, end="")
sys.exit(done.returncode)
