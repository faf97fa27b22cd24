"""What the readers share: documents, sheets, layers, shapes and limits."""
