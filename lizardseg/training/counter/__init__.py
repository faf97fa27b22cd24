"""Training the counter's two looks, validating them and calibrating their threshold."""
