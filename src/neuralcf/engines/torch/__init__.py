"""The readable definition of each network, and training by autograd."""
