"""Where the GPU engine's tests run: on CUDA if it is there, or else in Triton's interpreter."""

import os

import pytest
import torch

ON_CUDA = torch.cuda.is_available()
DEVICE = torch.device("cuda", 0) if ON_CUDA else torch.device("cpu")
needs_cuda = pytest.mark.skipif(not ON_CUDA, reason="there is no CUDA device")

if not ON_CUDA:
    os.environ["TRITON_INTERPRET"] = "1"  # Triton reads it as it is imported.
