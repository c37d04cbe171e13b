"""What commit ae671b3 stored: ledger format 2 and audit revision 0002. It has all that format 1 has, and more."""
