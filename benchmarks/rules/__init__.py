"""What rules cost, what they stop a misled model from doing, and how much honest work they hold up."""
