"""Training a prior: by emulating its source models, by the paper's Algorithm 1, or by one after the other."""
