"""Extract, append and render."""
