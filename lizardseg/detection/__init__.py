"""A trained detector run on photos and video."""
