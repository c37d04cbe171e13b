"""Sends calls and completions to the ledger, after storing their files."""
