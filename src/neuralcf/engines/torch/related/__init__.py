"""Models related to NCF, each as its paper has it."""
