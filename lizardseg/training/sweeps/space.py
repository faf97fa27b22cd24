"""A sweep file: Comet Optimizer's config format, with dotted config keys as the parameters' names."""

import json
import math
from collections.abc import Mapping, Sequence
from statistics import NormalDist
from typing import Any, Literal, Self

import numpy as np
from pydantic import BaseModel, ConfigDict, Field, ValidationError, field_validator, model_validator

from lizardseg.config import first_problem, read_yaml
from lizardseg.errors import ConfigError
from lizardseg.files import PathLike

MOST_TRIALS = 10_000
Value = str | int | float
PIXEL_METRICS = ("val_jaccard", "val_accuracy")
METRICS = {
    **{f"val_{name}": "maximize" for name in ("f1", "precision", "recall", "jaccard", "accuracy")},
    "val_false_per_100_megapixels": "minimize",
}


class _Part(BaseModel):
    model_config = ConfigDict(extra="forbid", allow_inf_nan=False)

    @model_validator(mode="before")
    @classmethod
    def _any_case(cls, given: Any) -> Any:
        if not isinstance(given, dict):
            return given
        keys = {key.lower(): key for key in cls.model_fields}
        if unknown := [key for key in given if str(key).lower() not in keys]:
            raise ValueError(f"unknown key {unknown[0]!r}; the keys are {', '.join(keys.values())}")
        named = {keys[key.lower()]: value for key, value in given.items()}
        if len(named) < len(given):
            raise ValueError("a key is given twice, in different letter case")
        words = ("algorithm", "type", "scalingType", "metric", "objective")
        return {key: v.lower() if key in words and isinstance(v, str) else v for key, v in named.items()}


class Parameter(_Part):
    """A list of `values`, or a range. A search draws a *point*, which for the normal scalings is a quantile."""

    type: Literal["float", "double", "integer", "discrete", "categorical"]
    values: list[Any] = Field([], max_length=1000)
    min: float | None = None
    max: float | None = None
    scalingType: Literal["linear", "uniform", "loguniform", "normal", "lognormal"] = "uniform"
    mu: float | None = None
    sigma: float | None = Field(None, gt=0)
    gridSize: int | None = Field(None, ge=1, le=1000)

    @model_validator(mode="after")
    def _check(self) -> Self:
        if (self.type in ("discrete", "categorical")) != bool(self.values):
            raise ValueError("`values` go with the types discrete and categorical, and `min` and `max` with the others")
        if self.type == "categorical":  # Comet's categories are text
            self.values = [v if isinstance(v, str) else json.dumps(v, default=str) for v in self.values]
        elif self.type == "discrete":
            self.values = [_number(value) for value in self.values]
        elif self.normal:
            if self.mu is None or self.sigma is None:
                raise ValueError(f"{self.scalingType} needs `mu` and `sigma`")
        elif self.min is None or self.max is None or self.min >= self.max:
            raise ValueError(f"needs `min` below `max`, got {self.min} and {self.max}")
        elif self.logarithmic and self.min <= 0:
            raise ValueError(f"loguniform needs `min` above 0, got {self.min}")
        elif self.type == "integer" and (self.min % 1 or self.max % 1 or self.max - self.min > 2**31):
            raise ValueError(f"needs whole numbers at most 2**31 apart, got {self.min} and {self.max}")
        self.values = list(dict.fromkeys(self.values))
        return self

    @property
    def normal(self) -> bool:
        return self.scalingType.endswith("normal") and not self.values

    @property
    def logarithmic(self) -> bool:
        return self.scalingType == "loguniform"

    @property
    def bounds(self) -> tuple[float, float]:
        """Of a range's points."""
        return (0.001, 0.999) if self.normal else (self.min or 0, self.max or 0)

    @property
    def every(self) -> Sequence[Value] | None:
        """All its points, or None if there is no end to them."""
        whole = self.type == "integer" and not self.normal
        return self.values or (range(int(self.bounds[0]), int(self.bounds[1]) + 1) if whole else None)

    def grid(self, size: int) -> list[Value]:
        """Its values, or points evenly spread over its range."""
        size = self.gridSize or size
        if self.values:
            return self.values
        if self.normal:
            return ((np.arange(size) + 0.5) / size).clip(*self.bounds).tolist()
        points = (np.geomspace if self.logarithmic else np.linspace)(*self.bounds, size).tolist()
        return list(dict.fromkeys(round(point) if self.every else point for point in points))

    def value(self, point: Any) -> Value:
        if self.values:
            return point
        if self.normal:
            point = NormalDist(self.mu or 0, self.sigma or 1).inv_cdf(point)
            point = math.exp(min(point, 700)) if self.scalingType == "lognormal" else point
            point = np.clip(point, self.min, self.max).item()
        return round(point) if self.type == "integer" else float(f"{point:.6g}")


def _number(value: Any) -> float:
    """YAML reads 1e-3 as text."""
    try:
        number = float(str(value))
    except ValueError:
        raise ValueError(f"{value!r} is not a number; use the type categorical") from None
    return int(number) if number.is_integer() else number


class Spec(_Part):
    """The last three are for Comet's server only."""

    metric: str = "val_f1"
    objective: Literal["maximize", "minimize"] | None = None
    maxCombo: int = Field(0, ge=0, le=MOST_TRIALS)
    seed: int | None = Field(None, ge=0)
    gridSize: int = Field(10, ge=1, le=1000)
    randomize: bool = False
    minSampleSize: int | None = None
    retryLimit: int | None = None
    retryAssignLimit: int | None = None

    @model_validator(mode="after")
    def _check(self) -> Self:
        if self.metric not in METRICS:
            raise ValueError(f"the metric must be one of {', '.join(METRICS)}, not {self.metric!r}")
        self.objective = self.objective or METRICS[self.metric]  # type: ignore[assignment]
        return self


class SweepPlan(_Part):
    """`trials` is the number of runs of each combination."""

    algorithm: Literal["grid", "random", "bayes"]
    parameters: dict[str, Parameter] = Field(min_length=1, max_length=100)
    spec: Spec = Field(default_factory=Spec)
    name: str | None = None
    trials: int = Field(1, ge=1, le=100)

    @field_validator("parameters", mode="before")
    @classmethod
    def _shorthand(cls, parameters: Any) -> Any:
        """Comet takes a bare list, or a single value."""

        def whole(given: Any) -> Any:
            values = given if isinstance(given, list) else [given]
            numbers = all(type(value) in (int, float) for value in values)
            return (
                given
                if isinstance(given, dict)
                else {"type": "discrete" if numbers else "categorical", "values": values}
            )

        return (
            {name: whole(given) for name, given in parameters.items()} if isinstance(parameters, dict) else parameters
        )

    @model_validator(mode="after")
    def _check(self) -> Self:
        if self.combinations * self.trials > MOST_TRIALS:
            raise ValueError(f"this is more than {MOST_TRIALS:,} trials; say how many to run in spec.maxCombo")
        return self

    @property
    def axes(self) -> dict[str, Sequence[Value]]:
        """The points of each parameter; a grid's, where there is no end to them."""
        return {
            name: (self.algorithm != "grid" and p.every) or p.grid(self.spec.gridSize)
            for name, p in self.parameters.items()
        }

    @property
    def combinations(self) -> float:
        """How many to try."""
        finite = self.algorithm == "grid" or all(parameter.every for parameter in self.parameters.values())
        return min(math.prod(map(len, self.axes.values())) if finite else math.inf, self.spec.maxCombo or math.inf)

    def values(self, point: Mapping[str, Value]) -> dict[str, Value]:
        return {name: parameter.value(point[name]) for name, parameter in self.parameters.items()}


def read_plan(source: PathLike | Mapping[str, Any]) -> SweepPlan:
    """From a YAML or JSON file, or from its contents. Raises ConfigError."""
    given = isinstance(source, Mapping)
    try:
        return SweepPlan.model_validate(dict(source) if isinstance(source, Mapping) else read_yaml(source))
    except ValidationError as error:
        parts = ("sweep" if given else source, *first_problem(error))
        raise ConfigError(": ".join(str(part) for part in parts if part)) from None


def as_settings(values: Mapping[str, Any]) -> list[str]:
    """`--set` strings. Text that is JSON, as a category such as "[2, 4]" or "true" is, stands for its value."""

    def written(value: Any) -> str:
        try:
            value = json.loads(value)
        except (TypeError, ValueError, RecursionError):
            value = int(value) if isinstance(value, float) and value.is_integer() else value
        return json.dumps(value, default=str, ensure_ascii=False)

    return [f"{name}={written(value)}" for name, value in values.items()]
