"""How a model's logits become detections. A threshold holds only for these values, so each model stores its own."""

from typing import Annotated

from pydantic import Field, PositiveInt

from lizardseg.config import Positive, Section

Fraction = Annotated[float, Field(gt=0, le=1)]
Logits = Annotated[float, Field(ge=0)]


class Decoding(Section):
    """The defaults are what a model that stores no value was calibrated with, so they must never change.

    To search differently, give new models other values.
    """

    halo_px: int = Field(32, ge=0, le=48, multiple_of=16, description="A first-look tile's context beyond its core.")
    edge_px: int = Field(2, ge=0, le=16, description="A centre this near an edge is of an animal and its mirror image.")
    windows_per_side: Positive = Field(6, description="Second looks lie at least a window's side over this apart.")
    mask_windows_per_side: Positive = Field(3, description="The same for a lone mask, which is read from all of one.")
    blend_within: Fraction = Field(0.75, description="Windows nearer than this share of their side are blended.")
    follow_within: Fraction = Field(0.42, description="Peaks within this share of a side of its middle are followed.")
    follow_spacing: Positive = Field(1.2, description="A followed peak gets a window if this many spacings from any.")
    tta_below: Logits = Field(0.9, description="Peaks down to this far below the threshold's logit get a second view.")
    tta_above: Positive | None = Field(None, description="So do peaks up to this far above it; null is all of them.")
    tta_margins: tuple[Logits, Logits] = Field(
        (0.6, 0.3), description="After two and after four views, a logit this near the threshold gets as many again."
    )
    flood_from: PositiveInt | None = Field(
        None, description="Past these candidates in a tile, faint ones are looked at only if a surer one is an animal."
    )
    near_miss: Fraction = Field(0.4, description="Detections are kept for review down to this share of the threshold.")
    nms_distance: Fraction = Field(0.3, description="Centres within this share of their boxes' sides are one animal.")
    nms_least_px: Positive = Field(2.0, description="So are centres this near, however small their boxes.")
    nested_share: Fraction = Field(0.8, description="A detector's box with this much inside another is a part of it.")
