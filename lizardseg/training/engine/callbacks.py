"""What the scheduler tells its callbacks. Keras is not imported."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, TypeAlias

if TYPE_CHECKING:
    import keras


@dataclass(frozen=True)
class Epoch:
    """A finished epoch of the network whose checkpoint is called `name`. `number` counts from 1 over all stages.

    `logs`: its stage's name, and its place in the stage, steps, learning rate, loss and seconds. `network`: with the
    weights so far, or None for an epoch that a resumed run found in its checkpoint.
    """

    name: str
    number: int
    logs: dict[str, Any]
    network: "keras.Model | None"


EpochCallback = Callable[[Epoch], None]
Callback: TypeAlias = "EpochCallback | keras.callbacks.Callback"
