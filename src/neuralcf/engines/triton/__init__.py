"""Training and ranking on one GPU, with PyTorch and Triton."""
