"""Known labels: how they are written, loaded and split, and which of them a model has seen."""
