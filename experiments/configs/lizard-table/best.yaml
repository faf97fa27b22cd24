# Our setting for the lizard paper's task: DeepLabv3+ on the ImageNet encoder, with the paper's loss and stages.
data: {batch_size: 8, crop_px: 256}
augment: {sharp_share: 0.5, rotation_deg: 120, shear_deg: 10, flip_vertical: false, shift: 0.12, desaturation: 0.8, colour_cast: 0.15}
stages:
  - {name: rough, positive_share: 1.0, decay: false, dropout: 0.1, weight_decay: 0.05, epochs: 2}
  - {name: subtle, optimizer: nadam, positive_share: 0.4, dropout: 0.1, weight_decay: 0.05, epochs: 10}
