"""What a model keeps of the ground that it learned on."""

from typing import Annotated, Self

import numpy as np
from pydantic import Field

from lizardseg.config import Positive, Section

FEATURES = 13
_STEPS_PER_UNIT = 8  # A feature is stored as one signed byte.


class GroundDescription(Section):
    """Kinds of ground, as points among `predict.patches.patch_features`, which must therefore never change.

    Each of the `kinds` is in hexadecimal. Ground within `radius` of one is familiar.
    """

    kinds: tuple[Annotated[str, Field(pattern=f"^[0-9a-f]{{{2 * FEATURES}}}$")], ...] = Field(min_length=1)
    radius: Positive

    @classmethod
    def from_centres(cls, centres: np.ndarray, radius: float) -> Self:
        rows = np.rint(centres * _STEPS_PER_UNIT).clip(-128, 127).astype(np.int8)
        return cls(kinds=tuple(row.tobytes().hex() for row in rows), radius=round(radius, 2))

    @property
    def centres(self) -> np.ndarray:
        return np.frombuffer(bytes.fromhex("".join(self.kinds)), np.int8).reshape(-1, FEATURES) / _STEPS_PER_UNIT
