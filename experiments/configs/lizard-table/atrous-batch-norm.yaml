# The lizard paper's variant without bias, with batch norm in the atrous blocks. Published: accuracy 0.9863, Jaccard 0.8913.
preset: paper
model: {use_bias: false, atrous_batch_norm: true}
