"""`--engine torch`: learns in mini-batches by autograd, in the weights of the kernels."""
