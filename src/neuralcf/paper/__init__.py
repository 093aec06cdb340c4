"""He et al. (2017) as its authors ran it: their files, flags, weights and experiments."""
