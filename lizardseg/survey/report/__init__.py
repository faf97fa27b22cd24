"""The report: maps, a gallery, charts and habitats."""
