"""Training the detector, or importing one from Darknet."""
