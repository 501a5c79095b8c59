"""Changes to weights and biases that lessen quantization error, at no cost in run time."""
