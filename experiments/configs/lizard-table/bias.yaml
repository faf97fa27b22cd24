# The lizard paper's variant with bias. Published: accuracy 0.9844, Jaccard 0.8857.
preset: paper
model: {use_bias: true, atrous_batch_norm: false}
