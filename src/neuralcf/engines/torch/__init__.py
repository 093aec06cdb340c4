"""The readable definition of each network. Tests hold the compiled engine to it."""
