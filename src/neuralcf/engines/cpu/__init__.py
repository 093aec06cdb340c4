"""The compiled engine, written in Numba."""
