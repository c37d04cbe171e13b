"""The rules that hold on every page: in a browser, on PostgreSQL, behind a TLS proxy and with an OAuth login."""
