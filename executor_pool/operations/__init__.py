"""What operators do, for Python, the command line and Flower alike."""
