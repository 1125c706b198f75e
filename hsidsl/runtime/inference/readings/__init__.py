"""Draws given new readings, with no training.

A draw is x1 = μ + s·r, and r is found by taking the noise σ out of r + σz in steps. Weighted `particles` take
the first steps, and moment `matching` the rest. Curved readings are regressed on r at each step, in
`linearisation`, and exact ones get a last projection in physical units, in `constraints`.
"""
