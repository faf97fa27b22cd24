"""The one validated config: a preset, then a YAML file, then `key=value` settings."""

import difflib
from collections import Counter
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Annotated, Any, Literal, Self

import yaml
from pydantic import (
    BaseModel,
    ConfigDict,
    Field,
    NonNegativeInt,
    PositiveInt,
    ValidationError,
    field_validator,
    model_validator,
)
from typing_extensions import TypeVar

from lizardseg.errors import ConfigError
from lizardseg.files import PathLike

Share = Annotated[float, Field(ge=0, le=1)]
Positive = Annotated[float, Field(gt=0)]
Side = Annotated[int, Field(ge=32, le=4096, multiple_of=16)]
Width = Annotated[int, Field(ge=2, le=256)]
Precision = Literal["int8", "bf16", "f32"]
MAX_FILE_BYTES = 1 << 20


class Section(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False, validate_default=True)

    @field_validator("preset", "fill", "mode", "optimizer", "averaging", "precision", mode="before", check_fields=False)
    @classmethod
    def _any_case(cls, value: Any) -> Any:
        return value.lower() if isinstance(value, str) else value

    @model_validator(mode="before")
    @classmethod
    def _suggest_keys(cls, values: Any) -> Any:
        for key in values if isinstance(values, dict) else ():
            if key not in cls.model_fields:
                near = difflib.get_close_matches(str(key).lower(), cls.model_fields, 1)
                elsewhere = {name: name.rpartition(".")[2] for name in flatten(Config().model_dump())}
                leaf = difflib.get_close_matches(str(key).lower(), elsewhere.values(), 1)
                near += [name for name, last in elsewhere.items() if [last] == leaf]
                hint = f"did you mean {near[0]!r}?" if near else f"the keys are {', '.join(cls.model_fields)}"
                raise ValueError(f"unknown key {key!r}; {hint}")
        return values


class Network(Section):
    """The U-Net that looks at every pixel."""

    filters: Width = Field(16, description="Base width.")
    levels: int = Field(4, ge=1, le=4, description="Halvings in the `paper` encoder.")
    dilation_rates: tuple[PositiveInt, ...] = Field((4, 8, 12), description="One bottleneck block for each.")
    dilated_kernel: Literal[1, 3] = Field(3, description="Their kernel. Only at 3 does dilation widen the view.")
    dilation_stride: Literal[4, 16] | None = Field(
        None, description="Pixels to a cell where they sit in `fast`; null is 4, or 16 at a kernel of 1."
    )
    use_bias: bool = Field(False, description="Bias in the `paper` convolutions.")
    atrous_batch_norm: bool = Field(True, description="Batch norm in the dilated blocks.")
    shrink: Literal[1, 2, 4] = Field(1, description="The `fast` first look sees imagery this many times smaller.")
    shrink_to_px: Positive | None = Field(
        None, description="Raises `shrink` as far as leaves the typical animal this long."
    )
    own: Literal["mask", "centres"] | None = Field(
        None, description="Set by `train(network=...)`: what that network, which replaces this one, finds animals by."
    )

    @property
    def dilates_finely(self) -> bool:
        return self.dilation_stride == 4 if self.dilation_stride else self.dilated_kernel > 1


class SecondLook(Section):
    """The larger U-Net that decides on each candidate and draws its outline."""

    enabled: bool = Field(True, description="Without it, the first network looks again at its own candidates.")
    encoder: str | None = Field(
        "imagenet", description="`imagenet` (ResNet-18) or another encoder's name, a folder of weights, or null."
    )
    filters: Width = Field(24, description="Base width when there is no pretrained encoder.")
    window_px: Side | None = Field(None, description="Side of the crop; null fits it to the animals.")
    batch_size: PositiveInt = Field(16, description="Samples in a step.")
    time_share: float = Field(0.62, gt=0, lt=1, description="Its share of the training time under `--minutes`.")

    @field_validator("encoder")
    @classmethod
    def _none_is_null(cls, encoder: str | None) -> str | None:
        return None if encoder is None or encoder.lower() == "none" else encoder


class Data(Section):
    """Samples and splits."""

    crop_px: Side = Field(160, description="Side of a training sample.")
    batch_size: PositiveInt = Field(16, description="Samples in a step.")
    point_length_px: Positive | None = Field(None, description="Body length when the labels are only points.")
    block_px: Side = Field(2048, description="Largest side of the spatial blocks that big images are cut into.")
    cache_dir: str | None = Field(None, description="The disk cache; null is `LIZARDSEG_CACHE` or the user's cache.")


class Augment(Section):
    """Random changes to each sample. Each is drawn between zero and its limit."""

    rotation_deg: float = Field(360, ge=0, le=360, description="Range of rotations, centred on upright.")
    shift: Share = Field(0.2, description="Shift, as a share of the sample's side.")
    shear_deg: float = Field(20, ge=0, le=45, description="Shear.")
    zoom: float = Field(0.2, ge=0, lt=1, description="Zoom in or out.")
    flip_horizontal: bool = Field(True, description="Mirror half of the samples left to right.")
    flip_vertical: bool = Field(True, description="Mirror half of the samples top to bottom.")
    fill: Literal["reflect", "constant"] = Field("reflect", description="What lies beyond an image's edge.")
    sharp_share: Share = Field(0.4, description="Samples only flipped and turned by right angles, so not blurred.")
    desaturation: Share = Field(0.4, description="Loss of colour.")
    brightness: Share = Field(0.3, description="Change of exposure, up or down.")
    colour_cast: Share = Field(0.08, description="Change of each channel's gain.")
    motion_blur_px: float = Field(5, ge=0, le=31, description="Length of the streak.")
    motion_blur_share: Share = Field(0.05, description="Samples that get motion blur.")


class Compose(Section):
    """How cut-outs are pasted on ground."""

    mode: Literal["realistic", "paper"] = Field("realistic", description="`paper` is a plain, hard-edged paste.")
    length_px: tuple[Positive, Positive] | None = Field(None, description="Shortest and longest animal.")
    bend: Share = Field(0.15, description="Sideways bend, as a share of the body's length.")
    recolour: Share = Field(0.35, description="Animals whose hue is changed.")
    tone_match: Share = Field(0.5, description="Strongest pull of an animal's tone towards the ground's.")
    blur_px: float = Field(1.8, ge=0, le=3, description="Strongest softening of an animal, on blurred ground.")
    shadow: Share = Field(0.4, description="Darkest shadow.")
    sun_share: Share = Field(0.0, description="Scenes under a sun, with sharp animals and hard shadows.")
    camouflage_share: Share = Field(0.5, description="Of the animals there, those in the ground's own colour.")
    cover_share: Share = Field(0.1, description="Animals that are partly covered.")
    clutter: float = Field(1.0, ge=0, le=20, description="Pasted things that are not animals, for each animal.")
    own_outlines: bool = Field(True, description="With no photos, paste the training labels' outlined animals.")
    pasted_share: Share = Field(0.5, description="Of the samples on an animal, the pasted ones, given real ones too.")
    crowd_share: Share = Field(0.0, description="Of those, the ones pasted close beside a real animal and each other.")
    rendered: PositiveInt = Field(1500, description="Animals drawn by `--animal`.")

    @model_validator(mode="after")
    def _check_lengths(self) -> Self:
        if self.length_px and not 8 <= self.length_px[0] <= self.length_px[1] <= 4096:
            raise ValueError(f"length_px must be MIN MAX with 8 <= MIN <= MAX <= 4096, got {self.length_px}")
        return self


class Stage(Section):
    """One part of the training schedule."""

    name: str = Field(description="Shown in progress bars and in the history.")
    optimizer: Literal["adam", "nadam"] = Field("adam", description="Keras optimizer.")
    learning_rate: Positive = Field(0.001, description="Its highest rate.")
    orthogonal_step: float = Field(
        2.0, ge=0, description="Length of orthogonalised steps, in learning rates; 0 is off."
    )
    decay: bool = Field(True, description="Lower the rate towards zero over the epochs.")
    dropout: float = Field(0.0, ge=0, lt=1, description="Dropout rate.")
    weight_decay: float = Field(0.0, ge=0, description="Decoupled weight decay.")
    positive_share: Share = Field(0.5, description="Samples placed on an animal.")
    hard_share: Share = Field(0.35, description="Of the other samples, those placed on a hard negative.")
    min_content: Share = Field(0.0, description="Content filter: least share of animal pixels in a sample.")
    max_content: Share = Field(1.0, description="Content filter: greatest share.")
    repeats: Positive = Field(10, description="Augmented copies of the data set that the stage sees.")
    min_steps: NonNegativeInt = Field(0, description="Floor on the steps that `repeats` gives.")
    epochs: int = Field(4, ge=1, le=10_000, description="Checkpoints; `--minutes` gives all epochs equal time.")
    steps: PositiveInt | tuple[NonNegativeInt, ...] | None = Field(
        None, description="Steps in an epoch, or a list with each epoch's; replaces `repeats`."
    )
    second_steps: PositiveInt | tuple[NonNegativeInt, ...] | None = Field(
        None, description="The same for the second look; null follows `steps`."
    )
    fold_steps: tuple[tuple[NonNegativeInt, ...], ...] = Field(
        (), description="A list of `steps` for each fold, where they differ from the refit's; `--minutes` records it."
    )
    fold_second_steps: tuple[tuple[NonNegativeInt, ...], ...] = Field((), description="The same for the second look.")

    @model_validator(mode="after")
    def _check(self) -> Self:
        if self.min_content > self.max_content:
            raise ValueError(f"min_content {self.min_content} is above max_content {self.max_content}")
        for steps in (self.steps, self.second_steps, *self.fold_steps, *self.fold_second_steps):
            if isinstance(steps, tuple) and len(steps) != self.epochs:
                raise ValueError(f"{len(steps)} step counts are listed for {self.epochs} epochs")
        return self


class FewClicks(Section):
    """Training from partial labels."""

    megapixels: float = Field(
        20, gt=0, le=2000, description="Imagery to sample, as the networks see it; held in memory."
    )
    self_training_from: PositiveInt = Field(
        60, description="Animals in the sample from which the second look is trained; with fewer, the probe serves."
    )


class Predict(Section):
    """How the model searches."""

    tile_px: int = Field(1024, ge=128, le=4096, multiple_of=32, description="Side of the tiles of the first look.")
    averaging: Literal["close", "always", "never"] = Field(
        "close", description="Which candidates get eight-fold averaging; `close` is those near the threshold."
    )
    precision: Precision = Field("int8", description="Coarsest arithmetic to try; it must hold the validation score.")
    first_weight: float = Field(0.6, ge=0, le=4, description="How much the first look's doubt lowers the score.")
    false_candidates: Positive = Field(2.0, description="False candidates a megapixel that the first look passes on.")


class Validation(Section):
    """How the threshold is chosen."""

    border_px: float | None = Field(None, ge=0, description="Margin left unscored; null is half an animal's length.")
    expected_per_ha: Positive | None = Field(None, description="Animals expected in a hectare; needs a resolution.")
    expected_per_100_megapixels: Positive | None = Field(None, description="The same where no resolution is known.")
    max_megapixels: Positive = Field(200, description="Most validation ground to search.")
    composites: PositiveInt = Field(600, description="Held-out cut-outs pasted to measure recall.")


_ROUGH = {"name": "rough", "positive_share": 1.0, "min_content": 1e-5, "decay": False, "repeats": 10}
_SUBTLE = {"name": "subtle", "optimizer": "nadam", "repeats": 20, "epochs": 16}


class Config(Section):
    preset: Literal["fast", "paper"] = Field("fast", description="The network, its loss and the other defaults.")
    seed: int = Field(0, ge=0, lt=2**31, description="The same seed gives the same weights.")
    folds: int = Field(1, ge=1, le=100, description="Folds to cross-validate; 1 holds out a fifth of the groups.")
    gsd_mm: Positive | None = Field(None, description="Ground resolution of the training images.")
    gpu_memory_mb: PositiveInt | None = Field(None, description="Cap on GPU memory; null takes it as needed.")
    mixed_precision: bool | None = Field(None, description="Train in bfloat16; null does where the CPU has it.")
    model: Network = Network()
    second_look: SecondLook = SecondLook()
    data: Data = Data()
    augment: Augment = Augment()
    compose: Compose = Compose()
    stages: tuple[Stage, ...] = Field(
        (
            Stage.model_validate({**_ROUGH, "dropout": 0.1, "weight_decay": 0.05, "epochs": 2, "min_steps": 500}),
            Stage.model_validate({**_SUBTLE, "weight_decay": 0.01, "min_steps": 4000}),
        ),
        min_length=1,
    )
    few_clicks: FewClicks = FewClicks()
    predict: Predict = Predict()
    validation: Validation = Validation()

    @model_validator(mode="after")
    def _check_shrink(self) -> Self:
        if self.model.shrink > 1 and not self.can_shrink:
            raise ValueError("a model.shrink above 1 needs the fast preset and its second look")
        return self

    @property
    def can_shrink(self) -> bool:
        return self.preset == "fast" and not self.model.own and self.second_look.enabled

    @property
    def masks_only(self) -> bool:
        """Whether the first look has no heat map of centres."""
        return self.model.own == "mask" if self.model.own else self.preset == "paper"


_PAPER = {
    "folds": 4,
    "model": {"dilated_kernel": 1},
    "second_look": {"enabled": False},
    "data": {"crop_px": 128, "batch_size": 8},
    "augment": {"sharp_share": 0, "colour_cast": 0},
    "compose": {"own_outlines": False},
    "predict": {"averaging": "always", "tile_px": 512},
    "stages": [
        {**_ROUGH, "dropout": 0.2, "weight_decay": 0.05, "epochs": 6, "orthogonal_step": 0},
        # The paper gives Nadam its default rate, which was 0.002 in the Keras of its day.
        {**_SUBTLE, "learning_rate": 0.002, "dropout": 0.05, "hard_share": 0, "epochs": 12, "orthogonal_step": 0},
    ],
}
Settings = Mapping[str, Any] | Iterable[str]
AnyConfig = TypeVar("AnyConfig", bound=Config, default=Config)


def load_config(
    source: Config | PathLike | None = None,
    settings: Settings = (),
    inherited: Mapping[str, Any] | None = None,
    schema: type[AnyConfig] = Config,  # type: ignore[assignment]
    **options: Any,
) -> AnyConfig:
    """Merge, later over earlier: the preset, `inherited`, `source` (a Config or a YAML file), `settings`, `options`.

    Settings are `dotted.key=value` strings or a mapping; a stage is addressed by position, name or `*`. Options that
    are None are passed over. `schema` is a Config with more sections; a `source` that is one keeps them. Raises
    ConfigError.
    """
    stored = source.model_dump(mode="json", exclude_unset=True) if isinstance(source, Config) else read_yaml(source)
    pairs = _pairs(settings)
    given = [(key, value) for key, value in options.items() if value is not None]
    changes = [*flatten(inherited or {}).items(), *flatten(stored).items(), *pairs, *given]
    schema = type(source) if isinstance(source, schema) else schema
    values = schema().model_dump(mode="json")
    if str(dict(changes).get("preset")).lower() == "paper":
        changes = [*flatten(_PAPER).items(), *changes]
    for key, value in changes:
        values = _assign(values, key.split("."), value, key)
    try:
        return schema.model_validate(values)
    except ValidationError as error:
        place, problem = first_problem(error)
        raise ConfigError(f"config{' ' if place else ''}{place}: {problem}") from None


def _pairs(settings: Settings) -> list[tuple[str, Any]]:
    return list(flatten(settings).items()) if isinstance(settings, Mapping) else [_parse(one) for one in settings]


def merged_settings(*all_settings: Settings) -> dict[str, Any]:
    """As one mapping, later over earlier."""
    merged: dict[str, Any] = {}
    for key, value in (pair for settings in all_settings for pair in _pairs(settings)):
        merged.pop(key, None)  # so that it also comes after any other key that reaches the same value
        merged[key] = value
    return merged


def first_problem(error: ValidationError) -> tuple[str, str]:
    """Its dotted key, and what is wrong there."""
    problem = error.errors()[0]
    got = "" if problem["type"] in ("value_error", "missing") else f", got {problem['input']!r:.80}"
    place = ".".join(str(part) for part in problem["loc"] if "[" not in str(part) and "-" not in str(part))
    return place, problem["msg"].removeprefix("Value error, ") + got


def flatten(values: Mapping[str, Any], prefix: str = "") -> dict[str, Any]:
    """Nested mappings as one mapping with dotted keys."""
    flat: dict[str, Any] = {}
    for key, value in values.items():
        flat |= flatten(value, f"{prefix}{key}.") if isinstance(value, Mapping) else {f"{prefix}{key}": value}
    return flat


def _assign(values: Any, path: list[str], value: Any, key: str) -> Any:
    if not path:
        return value
    head, *rest = path
    if isinstance(values, list | tuple):
        names = [item.get("name") if isinstance(item, dict) else None for item in values]
        hits = [i for i, name in enumerate(names) if head in (str(i), name, "*")]
        if not hits:
            raise ConfigError(f"config {key}: no entry {head!r}; use a position below {len(names)} or one of {names}")
        return [_assign(item, rest, value, key) if i in hits else item for i, item in enumerate(values)]
    values = values if isinstance(values, dict) else {}
    return {**values, head: _assign(values.get(head), rest, value, key)}


class _StrictLoader(yaml.SafeLoader):
    """YAML lets a repeated key silently replace the first."""

    def construct_mapping(self, node: Any, deep: bool = False) -> Any:
        for key, times in Counter(str(key.value) for key, _ in node.value).items():
            if times > 1:
                raise ValueError(f"{key!r} is given twice")
        return super().construct_mapping(node, deep)


def _load_yaml(text: str | bytes, origin: object) -> Any:
    try:
        # An alias can make a small file expand without limit.
        if any(isinstance(event, yaml.AliasEvent) for event in yaml.parse(text)):
            raise ConfigError(f"{origin}: YAML aliases are not supported; write the value out")
        return yaml.load(text, _StrictLoader)
    except (yaml.YAMLError, RecursionError, ValueError) as error:
        raise ConfigError(f"{origin}: not valid YAML ({' '.join(str(error).split()):.200})") from None


def _parse(setting: str) -> tuple[str, Any]:
    key, equals, value = setting.partition("=")
    if not equals:
        raise ConfigError(f"--set {setting}: expected KEY=VALUE, as in model.filters=8")
    return key.strip(), _load_yaml(value, f"--set {setting}")


def read_yaml(source: PathLike | None) -> dict[str, Any]:
    if source is None:
        return {}
    path = Path(source)
    if not path.is_file() or path.stat().st_size > MAX_FILE_BYTES:
        raise ConfigError(f"{path}: expected a YAML config file of at most 1 MB")
    values = _load_yaml(path.read_bytes(), path)
    if not isinstance(values, dict):
        raise ConfigError(
            f"{path}: expected `key: value` lines, got {'nothing' if values is None else repr(values)[:40]}"
        )
    return values
