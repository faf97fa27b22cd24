"""A counting job: planning its blocks, searching them, and publishing the result."""
