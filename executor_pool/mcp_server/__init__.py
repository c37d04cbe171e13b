"""The pool as an MCP server, for planners in any language and without Redis credentials."""
