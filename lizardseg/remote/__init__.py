"""Objects on S3 and web servers, as paths that are read by ranges. No other package of lizardseg fetches imagery."""

from lizardseg.remote.addresses import is_address, without_secrets
from lizardseg.remote.paths import RemotePath, as_path

__all__ = ["RemotePath", "as_path", "is_address", "without_secrets"]
