"""A survey's pixels for the page: tiles, overviews and crops."""
