"""The built-in benchmark problems: seeded solvers behind a cache on disk. Nothing is downloaded."""

from hsidsl.runtime.problems.cache import generate, shards
from hsidsl.runtime.problems.recipes import RECIPES, recipe_of

__all__ = ["RECIPES", "generate", "recipe_of", "shards"]
