"""What is done with one minibatch: jaxopt's line-search methods, or an optax optimiser."""
