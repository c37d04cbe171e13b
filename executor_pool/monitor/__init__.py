"""Flower with the pool's pages, and the metrics."""
