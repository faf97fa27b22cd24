"""The detector's config: everything in `Config`, and a `detector` section."""

from typing import Annotated, Literal

from pydantic import Field, PositiveInt

from lizardseg.config import Config, Positive, Section, Share

Anchors = tuple[tuple[Positive, Positive], tuple[Positive, Positive], tuple[Positive, Positive]]
DARKNET_FILTERS = 32


class DetectorSection(Section):
    """YOLOv4-tiny's two heads, on one of two backbones."""

    backbone: Literal["resnet18", "darknet"] = Field("resnet18", description="`darknet` is YOLOv4-tiny's own.")
    input_px: Annotated[int, Field(ge=64, le=2048, multiple_of=32)] | None = Field(
        None, description="Side of the network's input; null is 416 for `darknet` and 256 for `resnet18`."
    )
    view: Literal["whole", "tiles"] | None = Field(
        None, description="Shrink each picture to the input, or search it in tiles; null goes by the animals' size."
    )
    filters: int = Field(DARKNET_FILTERS, ge=2, le=128, multiple_of=2, description="Base width of untrained layers.")
    frozen_stages: int = Field(2, ge=0, le=4, description="Stages of a pretrained ResNet-18 that do not train.")
    coarse_anchors: Anchors = Field(((81, 82), (135, 169), (344, 319)), description="Box priors at stride 32.")
    fine_anchors: Anchors = Field(((23, 27), (37, 58), (81, 82)), description="Box priors at stride 16.")
    reach: Annotated[float, Field(ge=1, le=4)] | None = Field(
        None,
        description="Darknet's `scale_x_y`; null is 1.05 for `darknet` and 3 for `resnet18`.",
    )
    nms_iou: float = Field(0.5, gt=0, lt=1, description="Boxes that overlap more than this are one animal.")
    contrast: Share = Field(0.3, description="Change of contrast, up or down.")
    segmenter_steps: PositiveInt = Field(400, description="Training steps of the `--masked` segmenter.")

    @property
    def side_px(self) -> int:
        return self.input_px or (416 if self.backbone == "darknet" else 256)

    @property
    def span(self) -> float:
        return self.reach or (1.05 if self.backbone == "darknet" else 3.0)

    @property
    def heads(self) -> dict[str, tuple[int, Anchors]]:
        """Each output's stride and anchors. A cell holds, for each anchor: x, y, w, h, objectness, then the classes."""
        return {"coarse": (32, self.coarse_anchors), "fine": (16, self.fine_anchors)}


class DetectorConfig(Config):
    detector: DetectorSection = DetectorSection()
