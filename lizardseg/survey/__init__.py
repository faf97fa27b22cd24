"""Counting jobs, and what turns their detections into a survey result."""
