"""The disk cache, splits, augmentation and the sample generator."""
