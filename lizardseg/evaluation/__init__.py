"""`evaluate`: scores against labels, and which animals a model gets wrong."""
