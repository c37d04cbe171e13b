"""What a program costs beside the same calls made directly."""
