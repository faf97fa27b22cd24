"""Training any network: stages, optimizers, the Keras backend and checkpoints."""
