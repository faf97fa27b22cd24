"""The record of a training run, in its folder and in Comet."""
