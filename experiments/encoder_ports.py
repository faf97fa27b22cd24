"""How closely each encoder's Keras port gives the features of its original, with the ImageNet weights.

python experiments/encoder_ports.py

It needs timm, which this project does not depend on, and downloads 200 MB of weights. The ResNets' frozen
kernels are left as published here, and not rounded to int8's steps.
"""

from unittest import mock

import keras
import numpy as np
import timm
import torch

from lizardseg.models import pretrained
from lizardseg.models.backbones import encode
from lizardseg.models.blocks import picture_input
from lizardseg.models.encoder import ENCODERS, encoder_weights
from lizardseg.models.pretrained import MEAN, STD


def main() -> None:
    pictures = np.random.default_rng(0).integers(0, 256, (1, 96, 64, 3)).astype(np.float32)
    standard = torch.tensor((pictures / 255 - MEAN) / STD, dtype=torch.float32).permute(0, 3, 1, 2)
    print(
        "| Encoder | Weights | Relative error at strides 2, 4, 8, 16 | Mean of timm's at stride 16 |\n"
        + "|---" * 4
        + "|"
    )
    for name, source in ENCODERS.items():
        weights, picture = encoder_weights(name, ENCODERS), picture_input()
        original = timm.create_model(source.repository.removeprefix("timm/"), features_only=True).eval()
        original.load_state_dict({key: torch.tensor(weights[key]) for key in original.state_dict()})
        expected = [x.detach().permute(0, 2, 3, 1).numpy() for x in original(standard)[:4]]
        with mock.patch.object(pretrained, "_on_int8_steps", lambda kernel: kernel):
            port = keras.Model(picture, encode(picture, name, weights))
        errors = [np.linalg.norm(a - b) / np.linalg.norm(b) for a, b in zip(port(pictures), expected, strict=True)]
        cells = ", ".join(f"{error:.0e}" for error in errors)
        print(f"| {name} | {port.count_params():,} | {cells} | {np.abs(expected[-1]).mean():.5f} |", flush=True)


if __name__ == "__main__":
    main()
