"""Training a counter from partial labels: a few marked animals, among any number of unmarked ones."""
