"""Meshes and point clouds: their cells and areas, a basis and noise on them, and interpolation."""
