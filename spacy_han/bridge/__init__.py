"""Between thinc and PyTorch: forward pass, gradients, updates and saving."""
