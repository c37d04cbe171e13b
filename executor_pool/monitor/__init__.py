"""Flower with the pool's pages, and the metrics.

A page is refreshed by fetching it again and morphing it into what is on screen, with the vendored Idiomorph. The
server keeps no state for a browser, and `live.js` alone decides what may move.
"""
