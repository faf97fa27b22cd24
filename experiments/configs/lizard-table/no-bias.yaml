# The lizard paper's variant without bias. Published: accuracy 0.9841, Jaccard 0.8098.
preset: paper
model: {use_bias: false, atrous_batch_norm: false}
