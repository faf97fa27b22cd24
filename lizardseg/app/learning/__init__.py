"""From a person's marks to suggestions, a model and a count."""
