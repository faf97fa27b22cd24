"""A person's check of a count, and the estimate that follows from it."""
