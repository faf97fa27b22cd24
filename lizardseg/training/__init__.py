"""From labels to a model: the counter, the detector and the segmenter, with their tracking and sweeps."""
