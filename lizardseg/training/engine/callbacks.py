"""What the scheduler tells its callbacks. Keras is not imported."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    import keras


@dataclass(frozen=True)
class Epoch:
    """A finished epoch of the network whose checkpoint is called `name`. `number` counts from 1 over all stages.

    `logs`: its stage's name, and its place in the stage, steps, learning rate, loss and seconds. `network`: the copy
    that is being trained, or None for an epoch that a resumed run found in its checkpoint.
    """

    name: str
    number: int
    logs: dict[str, Any]
    network: "keras.Model | None"


EpochCallback = Callable[[Epoch], None]
