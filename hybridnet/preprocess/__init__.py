"""Turning photos into a net's input."""

from hybridnet.preprocess.choose import Preprocessing, recipe_for
from hybridnet.preprocess.recipe import Recipe

__all__ = ["Preprocessing", "Recipe", "recipe_for"]
