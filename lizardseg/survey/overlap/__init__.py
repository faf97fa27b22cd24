"""Overlapping pictures as one survey: where each lies, and which animals they share."""
