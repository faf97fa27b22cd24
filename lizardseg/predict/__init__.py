"""From pixels to animals: blocks, runtimes, blending and objects."""
