"""The neural network, and the models that are trained by gradient descent alone."""
