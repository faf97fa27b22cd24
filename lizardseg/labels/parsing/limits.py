"""Sizes past which labels are refused. Each is far above what a survey brings."""

MAX_FILE_BYTES = 512 * 2**20
MAX_NESTING = 64
MAX_ELEMENTS = 10_000_000
MAX_VALUES = 100_000_000
MAX_OBJECTS = 2_000_000
MAX_IMAGES = 500_000
MAX_VERTICES = 100_000
MAX_WINDING = 100
MAX_MASK_EDGES = 2_000_000
MAX_SHAPE_PIXELS = 2**27
MAX_COORDINATE = 1e8


def require_within(count: int, limit: int, things: str) -> None:
    if count > limit:
        raise ValueError(f"{count:,} {things} is past the limit of {limit:,}; split or simplify the labels")
