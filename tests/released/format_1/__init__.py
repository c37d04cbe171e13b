"""What commit 9954e3d stored: ledger format 1 and audit revision 0001."""
