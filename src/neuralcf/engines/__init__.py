"""Training and scoring on arrays. Engines know no ids, files or model classes.

The modules here define what all engines share, above all `Scorer` and `Trainer`. `cpu` is the
default engine, in Numba. `torch` has each network's reference definition and trains by autograd.
`triton` has the GPU kernels, and builds on `torch`.
"""
