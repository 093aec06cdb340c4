"""Vector instructions, raw memory and small matrix products, which the kernels are built on."""
