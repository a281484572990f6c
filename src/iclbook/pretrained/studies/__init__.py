"""A study makes draws on the judging words, after any set-up on the choosing ones.

A draw has its own `size` sets of prompts, and its own random heads or neurons. A keyword argument
is a setting of the study's runs: make one of any threshold that a tiny model would not feel.
"""

from collections.abc import Callable
from random import Random

from iclbook.lab.recorded import Tables

# Of a study with a set-up: the tables that describe it, and the function that makes one draw.
Plan = tuple[Tables, Callable[[Random], Tables]]
