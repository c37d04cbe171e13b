"""The shapes in which models' providers take tools and messages, and give turns."""
