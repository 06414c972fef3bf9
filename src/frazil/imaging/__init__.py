"""The forward model, from a map and a pose to an image, and its adjoint."""
