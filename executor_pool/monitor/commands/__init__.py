"""What the pages' forms do, and what they ask first."""
