"""Imports all that an install should be able to. `.ci/installs` runs this with each extra alone, which it names."""

import pkgutil
import sys
from importlib import import_module, util

# By extra, how the names of the project's modules that need it start, and the libraries that are imported on first use.
_MODULES = {
    "accounts": ("executor_pool.ledger.keyring", "executor_pool.worker.accounts", "executor_pool.worker.oauth"),
    "api": ("executor_pool.api", "executor_pool.access"),
    "mcp": ("executor_pool.mcp_server", "executor_pool.access", "executor_pool.toolkit._mcp_"),
    "code": ("executor_pool.toolkit._code_",),
    "langchain": ("planner_client.frameworks.langchain", "planner_client.frameworks._langchain"),
    "openai-agents": ("planner_client.frameworks.openai_agents", "planner_client.frameworks._agents"),
    "pydantic-ai": tuple(f"planner_client.{folder}.pydantic_ai" for folder in ("frameworks", "agent", "providers")),
}
_LIBRARIES = {
    "accounts": ["cryptography.hazmat.primitives.hpke"],
    "api": ["httptools", "python_multipart"],
    "files": ["anydoc", "obstore.store", "PIL.Image", "pypdf", "w3lib.encoding"],
    "heic": ["pillow_heif", "PIL.Image"],
    "otel": ["opentelemetry.trace.propagation.tracecontext"],
    "postgres": ["psycopg"],
    "vectors": ["huggingface_hub", "lancedb", "numpy", "onnxruntime", "tokenizers"],
}


def import_all(package, extra):
    """Imports the package's modules, less those that need another extra."""
    of_any = tuple(start for starts in _MODULES.values() for start in starts)
    for module in pkgutil.iter_modules(import_module(package).__path__, f"{package}."):
        if module.name.startswith(_MODULES.get(extra, ())) or not module.name.startswith(of_any):
            import_all(module.name, extra) if module.ispkg else import_module(module.name)


if __name__ == "__main__":
    extra = sys.argv[1]
    for package in filter(util.find_spec, ("planner_client", "executor_pool")):
        import_all(package, extra)
    for library in _LIBRARIES.get(extra, ()):
        import_module(library)
    assert "site-packages" in sys.modules["planner_client"].__file__
