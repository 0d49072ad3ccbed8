"""The run loop, evaluation, checkpoints, TensorBoard and figures."""
