"""Networks, losses and the model folder."""
