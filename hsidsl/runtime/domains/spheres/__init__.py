"""Latitude-longitude grids."""
