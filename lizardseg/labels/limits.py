"""Sizes past which labels are refused. Each is far above what a survey brings."""

MAX_FILE_BYTES = 512 * 2**20
MAX_NESTING = 64
MAX_OBJECTS = 2_000_000
MAX_IMAGES = 500_000
MAX_VERTICES = 1_000_000
MAX_MASK_PIXELS = 2**30
MAX_COORDINATE_PX = 1e8


def require_within(count: int, limit: int, things: str) -> None:
    if count > limit:
        raise ValueError(f"{count:,} {things} is past the limit of {limit:,}; split the labels into smaller sets")
