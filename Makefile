# Everything is installed under .venv and .tools here. For what cannot be, see .ci/programs.

PYTHON ?= $(shell for python in python3 python3.14 python3.13 python3.12 python3.11; do \
	$$python -c 'import sys; sys.exit(sys.version_info < (3, 11))' 2>/dev/null && echo $$python && break; done)
INSTALL := $(if $(shell command -v uv),uv pip install --quiet --python .venv,.venv/bin/python -m pip install --quiet)
# Tests start hundreds of processes, and without bytecode each would compile all that it imports.
RUN := PYTHONDONTWRITEBYTECODE= PATH="$(CURDIR)/.venv/bin:$$PATH:$(CURDIR)/.tools/bin"

.PHONY: neighbour help demo test lint docs reference search chaos bench kills real-model prism image

help:
	@echo "make demo    see the pool at work, in under 30 s once it is installed"
	@echo "make test    run the tests on real servers"
	@echo "make lint    run ruff, mypy, luacheck and the import rules"
	@echo "make docs    build the manual as a searchable site, in site/"
	@echo "make reference   rewrite the references of the commands, routes and Python API from the code"
	@echo "make search  compare the ledger with its model on fresh random steps, for ten minutes"
	@echo "make chaos   kill workers and Redis under load, and check that nothing was lost"
	@echo "make bench   measure speed beside task queues and durable engines"
	@echo "make kills   kill the workers of each of those under a write, and count repeats and losses"
	@echo "make real-model   run the loop on a small model in llama.cpp, whose llama-server must be on PATH"
	@echo "make neighbour   abuse the pool, and check that another planner does not suffer"
	@echo "make prism   have Prism judge the requests of tools that are mounted from OpenAPI; it needs npm"
	@echo "make image   build the image without Docker, and run the compose file's services from it; it needs root"
	@echo "ARGS=... passes options on, as in: make test ARGS=tests/cli"

demo: .venv/with-base
	@$(RUN) executor-pool demo $(ARGS)

test: .venv/with-dev
	@sh .ci/programs
	@PYTHON=.venv/bin/python sh .ci/api-programs
	$(RUN) pytest -n 4 --dist loadfile $(ARGS)

lint: .venv/with-dev
	.venv/bin/ruff check .
	.venv/bin/ruff format --check .
	.venv/bin/mypy
	.venv/bin/mypy tests/planners/typed.py
	.venv/bin/mypy --config-file= --strict -c "$$(sed -n '/^```python/,/^```$$/{/^```/!p;}' README.md)"
	.venv/bin/lint-imports
	@sh .ci/programs luacheck
	$(RUN) python .ci/lint_lua.py

docs: .venv/with-docs
	$(RUN) mkdocs build $(ARGS)
	@echo "To read it: python3 -m http.server --bind 127.0.0.1 --directory site"

reference: .venv/with-dev
	$(RUN) python reference/generate.py

search: .venv/with-dev
	@sh .ci/programs redis-server
	$(RUN) python -m tests.ledger.search $(ARGS)

chaos: .venv/with-bench
	@sh .ci/programs redis-server
	$(RUN) python -m benchmarks.chaos $(ARGS)

bench: .venv/with-engines
	@sh .ci/programs redis-server initdb restate-server temporal
	$(RUN) python -m benchmarks.speed $(ARGS)

kills: .venv/with-engines
	@sh .ci/programs redis-server initdb restate-server temporal
	$(RUN) python -m benchmarks.kills $(ARGS)

real-model: .venv/with-real-model
	@sh .ci/programs redis-server
	$(RUN) python -m benchmarks.real_model $(ARGS)

prism: .venv/with-dev
	@npm install --silent --no-audit --no-fund --ignore-scripts --prefix .tools/prism @stoplight/prism-cli@5
	PATH="$(CURDIR)/.tools/prism/node_modules/.bin:$$PATH" .venv/bin/python -m tests.toolkit.openapi.prism

image: .venv/with-dev
	$(RUN) .ci/image $(ARGS)

neighbour: .venv/with-bench
	@sh .ci/programs redis-server
	$(RUN) python -m benchmarks.neighbour $(ARGS)

.venv/with-%: pyproject.toml | .venv/bin/pip
	@echo "Installing into .venv. The first time takes a minute or so."
	@$(INSTALL) -e ".$(if $(filter-out base,$*),[$*])"
	@touch $@

.venv/bin/pip:
	@test -n "$(PYTHON)" || { echo "Python 3.11 or later is needed. Install it, or run: make PYTHON=/path/to/python"; exit 1; }
	@if [ -x .venv/bin/python ]; then .venv/bin/python -m ensurepip --default-pip >/dev/null; else "$(PYTHON)" -m venv .venv; fi
