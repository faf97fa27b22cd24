"""Segment Anything 2.1 (Ravi et al. 2024) for still pictures, as two OpenVINO graphs built from its published weights.

The encoder, Hiera-Tiny, runs once for a picture, and the small decoder once for each prompt.
"""

import numpy as np

from lizardseg.models.encoder import Weights
from lizardseg.predict.foundation.layers import Compiled, Layers, Node, compiled, stretched_positions

BLOCKS_PER_STAGE, WINDOW_PER_STAGE, GLOBAL_BLOCKS = (1, 2, 7, 2), (8, 4, 14, 7), (5, 7, 9)
DECODER_LAYERS, DECODER_HEADS, MASKS = 2, 8, 4
CLICK, TOP_LEFT, BOTTOM_RIGHT = 1, 2, 3  # kinds of point, as rows of the weights


def build_encoder(weights: Weights, side_px: int) -> Compiled:
    """A `squeezed` picture to its features at strides 4, 8 and 16. The side is a multiple of 32."""
    layers = Layers(weights)
    picture, normalised = layers.picture(side_px)
    x, stages, block = _patches(layers, normalised), [], 0
    for stage, count in enumerate(BLOCKS_PER_STAGE):
        for place in range(count):
            pooling = stage > 0 and place == 0
            window = x.shape[1] if block in GLOBAL_BLOCKS else WINDOW_PER_STAGE[stage - pooling]
            x = _hiera_block(layers, x, f"vision_encoder.backbone.blocks.{block}", window, 2**stage, pooling)
            block += 1
        stages.append(x)
    coarsest, coarse, middle, fine = (
        layers.linear(x, f"vision_encoder.neck.convs.{number}") for number, x in enumerate(reversed(stages))
    )
    # With neither earlier frames nor a mask as a prompt, the embedding gets a learned constant for each.
    absent = weights["no_memory_embedding"] + weights["prompt_encoder.no_mask_embed.weight"]
    features = [
        layers.linear(fine, "mask_decoder.conv_s0"),
        layers.linear(middle, "mask_decoder.conv_s1"),
        coarse + layers.doubled(coarsest) + layers.constant(absent),
    ]
    return compiled([picture], features)


def _patches(layers: Layers, x: Node) -> Node:
    kernel, bias, spread, tiled = (
        layers.weights[f"vision_encoder.backbone.{name}"]
        for name in ("patch_embed.projection.weight", "patch_embed.projection.bias", "pos_embed", "pos_embed_window")
    )
    x = layers.ops.convolution(layers.transpose(x, 0, 3, 1, 2), layers.constant(kernel), [4, 4], [3, 3], [3, 3], [1, 1])
    side, repeats = x.shape[2], x.shape[2] // tiled.shape[2]
    positions = stretched_positions(spread[0], side) + np.tile(tiled[0], (repeats, repeats)).transpose(1, 2, 0)
    return layers.transpose(x, 0, 2, 3, 1) + layers.constant(positions + bias)


def _hiera_block(layers: Layers, x: Node, name: str, window: int, heads: int, pooling: bool) -> Node:
    """Attention within windows, then a perceptron. A `pooling` block halves the map and doubles its channels."""
    normed = layers.norm(x, f"{name}.layer_norm1")
    if pooling:
        x = layers.halved(layers.linear(normed, f"{name}.proj"))
    windows = layers.to_windows(normed, window)
    matrices, biases = (np.split(layers.weights[f"{name}.attn.qkv.{part}"], 3) for part in ("weight", "bias"))
    query, key, value = (layers.affine(windows, *pair) for pair in zip(matrices, biases, strict=True))
    mixed = layers.attention(layers.halved(query) if pooling else query, key, value, heads)
    x = x + layers.linear(layers.from_windows(mixed, x.shape[1]), f"{name}.attn.proj")
    hidden = layers.gelu(layers.linear(layers.norm(x, f"{name}.layer_norm2"), f"{name}.mlp.proj_in"))
    return x + layers.linear(hidden, f"{name}.mlp.proj_out")


def prompt_tokens(weights: Weights, places: np.ndarray, kinds: list[int]) -> np.ndarray:
    """The decoder's tokens for (N, 2) places, as shares of the picture's width and height, of these kinds."""
    asking = [weights[f"mask_decoder.{name}.weight"] for name in ("obj_score_token", "iou_token", "mask_tokens")]
    points = _encoded_places(weights, places) + weights["prompt_encoder.point_embed.weight"][kinds]
    return np.vstack([*asking, points, weights["prompt_encoder.not_a_point_embed.weight"]], dtype=np.float32)[None]


def _encoded_places(weights: Weights, places: np.ndarray) -> np.ndarray:
    phases = 2 * np.pi * (2 * places - 1) @ weights["shared_image_embedding.positional_embedding"]
    return np.hstack([np.sin(phases), np.cos(phases)])


def build_decoder(weights: Weights, feature_shapes: list[tuple[int, ...]], points: int) -> Compiled:
    """The encoder's features and the `prompt_tokens` of so many points, to `MASKS` maps of logits and their qualities.

    The first mask is for a prompt that can mean only one thing. A quality is the network's guess at its mask's IoU.
    """
    layers, (_, side, _, channels) = Layers(weights), feature_shapes[2]
    token_count = prompt_tokens(weights, np.zeros((points, 2)), [CLICK] * points).shape[1]
    inputs = [layers.ops.parameter([*shape], np.float32) for shape in (*feature_shapes, [1, token_count, channels])]
    fine, middle, embedding, prompt = inputs
    cell_centres = (np.mgrid[:side, :side][::-1].reshape(2, -1).T + 0.5) / side
    places = layers.constant(_encoded_places(weights, cell_centres))
    tokens, cells = _two_way_transformer(layers, prompt, layers.reshape(embedding, 1, -1, channels), places)

    x = layers.transposed_convolution(layers.reshape(cells, *embedding.shape), "mask_decoder.upscale_conv1") + middle
    x = layers.gelu(layers.norm(x, "mask_decoder.upscale_layer_norm"))
    x = layers.gelu(layers.transposed_convolution(x, "mask_decoder.upscale_conv2") + fine)
    _, quality_token, *mask_tokens = (layers.part(tokens, 1, i, i + 1) for i in range(2 + MASKS))
    filters = [layers.perceptron(t, f"mask_decoder.output_hypernetworks_mlps.{i}") for i, t in enumerate(mask_tokens)]
    masks = layers.ops.matmul(layers.ops.concat(filters, 1), layers.reshape(x, 1, -1, x.shape[3]), False, True)
    qualities = layers.ops.sigmoid(layers.perceptron(quality_token, "mask_decoder.iou_prediction_head"))
    outputs = [layers.reshape(masks, MASKS, x.shape[1], x.shape[2]), layers.reshape(qualities, MASKS)]
    return compiled(inputs, outputs)


def _two_way_transformer(layers: Layers, prompt: Node, cells: Node, places: Node) -> tuple[Node, Node]:
    """The prompt's tokens and the picture's cells, after each has attended to the other."""

    def attend(name: str, query: Node, key: Node, value: Node) -> Node:
        query, key, value = (
            layers.linear(x, f"{name}.{part}_proj") for part, x in zip("qkv", (query, key, value), strict=True)
        )
        return layers.linear(layers.attention(query, key, value, DECODER_HEADS), f"{name}.o_proj")

    tokens, root = prompt, "mask_decoder.transformer"
    for number in range(DECODER_LAYERS):
        name = f"{root}.layers.{number}"
        if number == 0:
            tokens = attend(f"{name}.self_attn", tokens, tokens, tokens)
        else:
            tokens = tokens + attend(f"{name}.self_attn", tokens + prompt, tokens + prompt, tokens)
        tokens = layers.norm(tokens, f"{name}.layer_norm1", 1e-5)
        seen = attend(f"{name}.cross_attn_token_to_image", tokens + prompt, cells + places, cells)
        tokens = layers.norm(tokens + seen, f"{name}.layer_norm2", 1e-5)
        tokens = layers.norm(tokens + layers.perceptron(tokens, f"{name}.mlp"), f"{name}.layer_norm3", 1e-5)
        asked = attend(f"{name}.cross_attn_image_to_token", cells + places, tokens + prompt, tokens)
        cells = layers.norm(cells + asked, f"{name}.layer_norm4", 1e-5)
    seen = attend(f"{root}.final_attn_token_to_image", tokens + prompt, cells + places, cells)
    return layers.norm(tokens + seen, f"{root}.layer_norm_final_attn", 1e-5), cells
