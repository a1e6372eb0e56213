"""Runs the artifacts that `rlxc bake` makes."""

from rlx._api import ContextFullError, Error, UnavailableError
from rlx._artifact import Artifact
from rlx._graph import Graph
from rlx._model import GraphGauge, Model, Sampling, load
from rlx._tokenizer import Tokenizer

__all__ = [
    "Artifact",
    "ContextFullError",
    "Error",
    "Graph",
    "GraphGauge",
    "Model",
    "Sampling",
    "Tokenizer",
    "UnavailableError",
    "load",
]
