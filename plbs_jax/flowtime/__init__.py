"""The permutation flow shop with least total flowtime: the sum of the jobs' completion times."""

from plbs_jax.flowshop.schedule import end_times
from plbs_jax.flowtime.domain import FlowtimeDomain
from plbs_jax.solver import Solver
from plbs_jax.solving.result import Result

DOMAIN = FlowtimeDomain()
solve, solve_many = Solver[Result](DOMAIN).solve, Solver[Result](DOMAIN).solve_many
read, read_all, load_policy = DOMAIN.read, DOMAIN.read_all, DOMAIN.policies.load

__all__ = ["DOMAIN", "end_times", "load_policy", "read", "read_all", "solve", "solve_many"]
