"""A model's turn in, the next messages out."""
