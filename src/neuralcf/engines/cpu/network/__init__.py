"""Training MF, GMF, MLP and NeuMF."""
