"""Scores and baselines on the test cases, as data."""
