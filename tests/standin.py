"""A model that needs no training: it finds pure red discs as `lizard` and pure blue ones as `skink`."""

from dataclasses import replace

import cv2
import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

from lizardseg.config import load_config
from lizardseg.models.folder import Model, save_model
from lizardseg.models.ground import FEATURES, GroundDescription

RADIUS = 10
COLOURS = {"lizard": (255, 0, 0), "skink": (0, 0, 255)}


def _graph(stride, radius=RADIUS):
    side = 2 * radius + 4
    y, x = np.mgrid[:side, :side] - (side - 1) / 2
    bump = np.exp(-(x**2 + y**2) / radius**2)
    bump /= bump[x**2 + y**2 <= radius**2].sum()
    kernel = np.zeros((5, 2, side, side))
    kernel[0], kernel[3, 0], kernel[4, 1] = 9 * bump, bump, bump
    constants = {
        "hue": np.array([[1, -1, -1], [-1, -1, 1]]).reshape(2, 3, 1, 1) / 255,
        "kernel": kernel,
        "bias": np.array([-5, *[np.log(2 * RADIUS / 32)] * 2, 0, 0]),
        "either": np.full((1, 2, 1, 1), 16),
        "half": np.array([-8]),
    }
    nodes = [
        helper.make_node("Cast", ["picture"], ["float"], to=TensorProto.FLOAT),
        helper.make_node("Transpose", ["float"], ["planes"], perm=[0, 3, 1, 2]),
        helper.make_node("Conv", ["planes", "hue"], ["signed"]),
        helper.make_node("Relu", ["signed"], ["pure"]),
        helper.make_node(
            "Conv", ["pure", "kernel", "bias"], ["c"], strides=[stride] * 2, pads=[(side - stride) // 2] * 4
        ),
        helper.make_node("Conv", ["pure", "either", "half"], ["m"]),
        helper.make_node("Transpose", ["c"], ["centres"], perm=[0, 2, 3, 1]),
        helper.make_node("Transpose", ["m"], ["mask"], perm=[0, 2, 3, 1]),
    ]
    graph = helper.make_graph(
        nodes,
        "standin",
        [helper.make_tensor_value_info("picture", TensorProto.UINT8, ["n", "h", "w", 3])],
        [helper.make_tensor_value_info(name, TensorProto.FLOAT, [None] * 4) for name in ("centres", "mask")],
        [numpy_helper.from_array(value.astype(np.float32), name) for name, value in constants.items()],
    )
    return helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=8)


def make_model(folder, gsd_m=0.002, threshold=0.5, tile_px=1024, first_weight=0, shrink=1):
    """Write the model folder. A full-colour disc scores 0.98, and one of strength 0.5 is a near miss at about 0.38."""
    folder.mkdir(parents=True, exist_ok=True)
    onnx.save(_graph(8, RADIUS // shrink), folder / "first.onnx")
    onnx.save(_graph(4), folder / "second.onnx")
    settings = {"predict.tile_px": tile_px, "predict.first_weight": first_weight, "model.shrink": shrink}
    config = load_config(settings=settings).model_dump(mode="json")
    precision = {"first": "f32", "second": "f32"}
    model = Model(folder, tuple(COLOURS), threshold, 0.1, gsd_m, 2.0 * RADIUS, 64, True, precision, config, {"f1": 1.0})
    model = replace(model, ground=GroundDescription.from_centres(np.zeros((1, FEATURES)), radius=1000))  # any ground
    save_model(model)
    return model


def scene(width, height, animals, label="lizard", strength=1.0, onto=None, radius=RADIUS):
    """Grey-green ground, or the picture `onto`, with a disc centred on each (x, y)."""
    rgb = np.full((height, width, 3), (90, 110, 80), np.uint8) if onto is None else onto
    for x, y in animals:
        centre = (round(16 * (x - 0.5)), round(16 * (y - 0.5)))
        cv2.circle(rgb, centre, round(16 * radius), [strength * c for c in COLOURS[label]], -1, shift=4)
    return rgb
