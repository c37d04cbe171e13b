"""Where files' bytes are kept, and who may read them."""
