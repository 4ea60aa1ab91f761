"""Checks that a domain keeps the contract on which the search, the trainer and the solver rely."""

import contextlib
import difflib
import itertools
import logging
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from plbs_jax import InputError, search
from plbs_jax.backend import numerics
from plbs_jax.domain import Bound, Data, Domain, overrides_hook
from plbs_jax.guide import Level
from plbs_jax.policies.registry import DEFAULT_HIDDEN_SIZE
from plbs_jax.problem import Instance, Moves, Node, Problem, Space, generate_children
from plbs_jax.solving.clock import Clock
from plbs_jax.solving.runner import Runner

_ROLLOUT_COUNT = 8  # For each instance.
_HOOK_SECONDS = 1.0  # The time limit of the solver's hooks.
_RELATIVE_TOLERANCE = 1e-4
_MIN_NAME_SIMILARITY = 0.87  # From this ratio on, an unknown name counts as a misspelt hook.

_logger = logging.getLogger(__name__)


class ConformanceError(Exception):
    """A contract violation, after which no further check is possible on the instance."""


@numerics.use_default_numerics()
def check(domain: Domain, instances: Iterable[Any] = ()) -> list[str]:
    """Returns a message for each contract violation of a domain.

    It runs random rollouts on generated instances and on the raw `instances`. The hooks that take
    `data` see generated instances only if the domain overrides neither `encode` nor `pad`.
    """
    messages: list[str] = []

    def record_errors(function: Callable[..., Any], *args: Any) -> Any:
        try:
            return function(*args)
        except ConformanceError as error:
            messages.append(str(error))

    instances = list(instances)
    domain = (
        domain.variant(instances[0]) if instances and not hasattr(domain, "problem") else domain
    )
    record_errors(_check_definition, domain)
    if messages:
        return messages
    checker = RolloutChecker(domain)
    if overrides_hook(domain, "draw"):
        is_data = not overrides_hook(domain, "encode") and not overrides_hook(domain, "pad")
        for instance in record_errors(_generate_instances, domain) or ():
            record_errors(checker.check_instance, instance, instance if is_data else None)
    elif not instances:
        raise InputError(f"the problem '{domain.name}' defines no draw, so give an instance")
    for raw_instance in instances:
        variant = domain.variant(raw_instance)
        variant_checker = checker if variant is domain else RolloutChecker(variant)
        record_errors(variant_checker.check_raw_instance, raw_instance)
    return list(dict.fromkeys(messages))


def _require(condition: Any, message: str) -> None:
    if not condition:
        raise ConformanceError(message)


@contextlib.contextmanager
def _attribute_errors_to(method: str) -> Iterator[None]:
    """Converts an exception in the user's code to a `ConformanceError` that names the method."""
    try:
        yield
    except ConformanceError, InputError:
        raise
    except (jax.errors.JAXTypeError, jax.errors.JAXIndexError) as error:
        raise ConformanceError(
            f"{method} needs the value of a traced array ({type(error).__name__}); use jnp.where "
            "instead of an if statement, jnp instead of np, and shapes that do not depend on values"
        ) from None
    except Exception as error:
        message = f"{method} raised {type(error).__name__}: {error}"
        raise ConformanceError(message.splitlines()[0]) from None


def _check_definition(domain: Domain) -> None:
    problem = domain.problem
    _require(isinstance(problem, Problem), "problem must be an instance of a subclass of Problem")
    _require(
        type(problem).__hash__ is not None,
        "problem must be hashable; make its class a dataclass with frozen=True",
    )
    _check_hook_names(domain, Domain, Problem)
    _check_hook_names(problem, Problem, Domain)


def _check_hook_names(subject: Any, base: type, other_base: type) -> None:
    """Rejects names that resemble an unimplemented hook, and hooks of the other base class."""
    cls = type(subject)
    hooks = {name for name in dir(base) if not name.startswith("_")}
    unused = [name for name in hooks if getattr(cls, name, None) is getattr(base, name)]
    for name in sorted(name for name in set(dir(cls)) - hooks if not name.startswith("_")):
        if name in ("name", "problem"):
            continue
        _require(
            name not in vars(other_base) or not callable(getattr(other_base, name)),
            f"{cls.__name__}.{name} is never called: it is a hook of {other_base.__name__}",
        )
        for match in difflib.get_close_matches(name, unused, 1, _MIN_NAME_SIMILARITY):
            raise ConformanceError(
                f"{cls.__name__}.{name} is no hook; did you mean {match}? "
                "Start the name of a helper with an underscore"
            )


def _generate_instances(domain: Domain) -> list[Instance]:
    with _attribute_errors_to("draw"):
        draw = jax.jit(lambda key: domain.draw(key, domain.size))
        instances = [jax.device_get(draw(key)) for key in jax.random.split(jax.random.key(0), 3)]
    _require(len(set(map(_to_bytes, instances))) > 1, "draw gives one instance for every key")
    return instances


def _to_bytes(tree: Any) -> bytes:
    return b"".join(np.asarray(leaf).tobytes() for leaf in jax.tree.leaves(tree))


def _format_layout(tree: Any) -> Any:
    return jax.tree.map(lambda x: f"{x.dtype}{list(x.shape)}", tree)


class RolloutChecker:
    """Checks one domain by random rollouts."""

    def __init__(self, domain: Domain) -> None:
        self._domain = domain
        self._problem = problem = domain.problem
        self._rng = np.random.default_rng(0)
        self._checked_layouts = set[str]()

        def expand(space: Space, node: Node) -> tuple[Moves, Node, jax.Array]:
            moves = problem.moves(space, node)
            children = generate_children(problem, space, node, moves.feasible.size)
            is_allowed = jax.vmap(problem.satisfies_constraints, (None, 0))(space, children)
            moves = moves._replace(feasible=moves.feasible & is_allowed)
            return moves, children, problem.is_goal(space, node)

        self._expand = jax.jit(expand)
        self._most_to_gain = jax.jit(problem.most_to_gain)

    def check_raw_instance(self, raw_instance: Any) -> None:
        with _attribute_errors_to("encode or pad"):
            data = self._domain.encode(raw_instance)
            instance = self._domain.pad(data)
        self.check_instance(instance, data)

    def check_instance(self, instance: Instance, data: Data | None) -> None:
        with _attribute_errors_to("prepare"):
            space = jax.jit(self._problem.prepare)(instance)
        max_depth = self._check_shapes(space)
        with _attribute_errors_to("prepare_bound"):
            tables = jax.jit(self._problem.prepare_bound)(space)
        hashes: dict[bytes, int] = {}
        solutions = []
        for _ in range(_ROLLOUT_COUNT):
            actions, g = self._roll_out(space, tables, max_depth, hashes)
            if data is not None and actions is not None:
                self._check_solution(data, actions, g)
                solutions.append(actions)
        _require(
            len(set(hashes.values())) >= 0.99 * len(hashes),
            "moves gives many different children one identity, so the search would lose them",
        )
        if solutions:
            self._check_solver_hooks(data, instance, solutions[0])
        elif data is not None:
            _logger.warning(
                "note: every random rollout of an instance reached a dead end, so objective and "
                "the solver's hooks were not checked on it. Also check a loosely constrained one."
            )
        if (layout := str(_format_layout(instance))) not in self._checked_layouts:
            self._checked_layouts.add(layout)
            _logger.info("Compiling and checking the guides.")
            self._check_guides(space)

    def _check_shapes(self, space: Space) -> int:
        """Returns `max_depth`."""
        problem = self._problem
        with _attribute_errors_to("root"):
            root = jax.eval_shape(problem.root, space)
        with _attribute_errors_to("moves"):
            moves = jax.eval_shape(problem.moves, space, root)
        _require(isinstance(moves, Moves), "moves must return a plbs_jax.problem.Moves")
        shape = getattr(moves.feasible, "shape", ())
        is_boolean = getattr(moves.feasible, "dtype", None) == np.bool_
        _require(is_boolean and len(shape) == 1, "moves: feasible must be a bool vector")
        for name, field in moves._asdict().items():
            _require(
                field is None or getattr(field, "shape", None) == shape,
                f"moves: {name} must be an array with the shape of feasible, {shape}",
            )
        _require(
            moves.identity is None or moves.identity.dtype == jnp.int32,
            "moves: identity must be int32",
        )
        with _attribute_errors_to("extend"):
            child = jax.eval_shape(problem.extend, space, root, jnp.int32(0))
        root_layout, child_layout = _format_layout(root), _format_layout(child)
        _require(
            child_layout == root_layout,
            f"extend must return a node like the root, {root_layout}, not {child_layout}",
        )
        for name in "is_goal", "satisfies_constraints":
            with _attribute_errors_to(name):
                result = jax.eval_shape(getattr(problem, name), space, root)
            _require(_format_layout(result) == "bool[]", f"{name} must return one bool")
        _require(
            set(problem.resources.values()) <= {"less", "greater"},
            f"resources must map field names to 'less' or 'greater', got {problem.resources}",
        )
        with _attribute_errors_to("resources, which must name fields of the node,"):
            jax.eval_shape(problem.split_resources, root)
        depths = []
        with _attribute_errors_to("max_depth"):
            jax.eval_shape(lambda space: depths.append(problem.max_depth(space)), space)
        _require(
            isinstance(depths[0], int | np.integer),
            "max_depth must return a Python int, from the shapes of the arrays alone",
        )
        return depths[0]

    def _roll_out(
        self, space: Space, tables: Any, max_depth: int, hashes: dict[bytes, int]
    ) -> tuple[np.ndarray | None, float]:
        """Returns the actions to the last goal of a random path, if any, and their total gain."""
        problem = self._problem
        node = jax.tree.map(jnp.asarray, problem.root(space))
        actions: list[int] = []
        observed_gains = set()
        goal: tuple[np.ndarray | None, float] = None, 0.0
        g, dual_bound = 0.0, np.inf
        for depth in itertools.count():
            moves, children, is_goal = jax.device_get(self._expand(space, node))
            if is_goal:
                goal = np.array(actions, np.int32), g
                _require(
                    g <= dual_bound + _RELATIVE_TOLERANCE * abs(g),
                    "a solution gains more than most_to_gain allows, so proofs would be false",
                )
            feasible = np.flatnonzero(moves.feasible)
            if not feasible.size or (depth >= max_depth and not problem.is_depth_bounded):
                break
            _require(
                depth < max_depth, "a solution takes more steps than max_depth says, or never ends"
            )
            _require(
                np.isfinite(moves.gain[feasible]).all(), "moves: a feasible gain is not finite"
            )
            observed_gains.update(moves.gain[feasible].tolist())
            _require(
                not problem.equal_gains or len(observed_gains) == 1,
                "equal_gains is set, but gains differ",
            )
            for action in self._rng.permutation(feasible)[:8]:
                node = jax.tree.map(lambda x, action=action: x[action], children)
                if moves.identity is not None:
                    expected = hashes.setdefault(_to_bytes(node), moves.identity[action])
                    _require(
                        moves.identity[action] == expected,
                        "moves gives equal children different identities, so they are not merged",
                    )
            actions.append(int(action))
            g += float(moves.gain[action])
            with _attribute_errors_to("most_to_gain, which must return one number,"):
                dual_bound = min(dual_bound, g + float(self._most_to_gain(tables, node)))
            if moves.most_to_gain is not None:
                dual_bound = min(dual_bound, g + float(moves.most_to_gain[action]))
        return goal

    def _evaluate(self, data: Data, actions: np.ndarray, source: str) -> float:
        """Returns the objective of the actions that `source` produced."""
        with _attribute_errors_to(f"decode, given {source},"):
            solution = self._domain.decode(data, np.asarray(actions))
        with _attribute_errors_to(f"objective, given {source},"):
            return float(self._domain.objective(data, solution))

    def _check_solution(self, data: Data, actions: np.ndarray, g: float) -> None:
        sign = self._domain.sign
        objective = self._evaluate(data, actions, "a solution of the state space")
        _require(
            np.isclose(sign * objective, g, rtol=_RELATIVE_TOLERANCE, atol=1e-6),
            "objective is not the sum of the gains; a cost needs minimises and negative gains",
        )
        with _attribute_errors_to("bound"):
            bound = self._domain.bound(data)
        _require(bound is None or sign * bound >= sign * objective, "a solution beats the bound")

    def _check_solver_hooks(self, data: Data, instance: Instance, actions: np.ndarray) -> None:
        """Checks the optional hooks of the solver, given one solution's `actions`."""
        domain, sign = self._domain, self._domain.sign
        value = sign * self._evaluate(data, actions, "a solution of the state space")
        if overrides_hook(domain, "actions_of"):
            with _attribute_errors_to("actions_of"):
                restored = domain.actions_of(data, domain.decode(data, actions))
            restored_value = sign * self._evaluate(data, restored, "the result of actions_of")
            _require(restored_value >= value, "actions_of gives a worse solution than it was given")
        with _attribute_errors_to("starts"):
            starts = list(domain.starts(data, Clock(_HOOK_SECONDS)))
        values = [value]
        for start in (start for start in starts if not isinstance(start, Bound)):
            values.append(sign * self._evaluate(data, start, "a solution of starts"))
        for bound in (start.objective for start in starts if isinstance(start, Bound)):
            _require(sign * bound >= max(values), "a solution beats a Bound of starts")
        with _attribute_errors_to("complete"):
            completed = domain.complete(data, actions[: len(actions) // 2])
        if completed is not None:
            self._evaluate(data, completed, "the result of complete")
        with _attribute_errors_to("mirror"):
            mirrored = domain.mirror(data)
        _require(
            mirrored is None or _format_layout(mirrored) == _format_layout(instance),
            "mirror must return an instance with the shapes and dtypes that pad returns",
        )
        runner = Runner(self._problem, domain.policies.load(), Clock(_HOOK_SECONDS))
        with _attribute_errors_to("refinements"):
            refinements = domain.refinements(data, runner, len(actions))
            results = [refinement(actions) for refinement in refinements]
        for refined in results:
            refined_value = sign * self._evaluate(data, refined, "the result of a refinement")
            _require(refined_value >= value, "a refinement returns a worse solution")

    def _evaluate_first_level(
        self, space: Space, function: Callable[[Space, Level], jax.Array]
    ) -> tuple[np.ndarray, np.ndarray]:
        """Returns `function` of the root's children, and a flat mask of the valid ones."""

        def evaluate(space: Space) -> tuple[jax.Array, jax.Array]:
            beam = search.make_singleton_beam(self._problem.root(space), 0, 1)
            level, _, _ = search.expand(self._problem, space, beam)
            return function(space, level), level.valid.ravel()

        return jax.device_get(jax.jit(evaluate)(space))

    def _check_guides(self, space: Space) -> None:
        """Checks the hand-made guide and the networks' inputs on the first level."""
        domain, policies = self._domain, self._domain.policies
        guide = policies.handmade
        with _attribute_errors_to("heuristic, which must return one number,"):
            scores, valid = self._evaluate_first_level(
                space, lambda space, level: guide.score({}, guide.prepare({}, space), level)
            )
        _require(
            np.isfinite(scores.ravel()[valid]).all(), "heuristic gives a score that is not finite"
        )
        if "dueling" in policies.networks:
            self._check_items(space)
        if policies.features and (policies.hooks is None or overrides_hook(domain, "features")):
            with _attribute_errors_to("features"):
                features, _ = self._evaluate_first_level(space, policies.features)
            _require(features.ndim == 2, "features must return a vector")
            _require(np.isfinite(features).all(), "features gives a value that is not finite")

    def _check_items(self, space: Space) -> None:
        domain, policies = self._domain, self._domain.policies
        root = jax.eval_shape(self._problem.root, space)
        with _attribute_errors_to("items, which must return a dict of Items,"):
            sets = jax.eval_shape(domain.items, space, root)
            shapes = {
                name: {x.shape for x in jax.tree.leaves(items.replace(elements=(), facts=()))}
                | {fact.shape for fact in jax.tree.leaves(items.facts) if fact.ndim}
                for name, items in sets.items()
            }
        action_shape = jax.eval_shape(self._problem.moves, space, root).feasible.shape
        for name, items in sets.items():
            _require(
                len(shapes[name]) == 1 and len(min(shapes[name])) == 1,
                f"items: '{name}' needs tuples of vectors of one length, not {shapes[name]}",
            )
            _require(
                not items.are_actions
                or (shapes[name] == {action_shape} and items.left is not None),
                f"items: '{name}' are the actions, so they need left, of shape {action_shape}",
            )
        with _attribute_errors_to("links"):
            for (first, second), table in jax.eval_shape(domain.links, space).items():
                expected = (*min(shapes[first]), *min(shapes[second]))
                _require(table.shape[:2] == expected, f"links: expected a table of {expected}")

        guide = policies.make_guide(
            policies.describe(policies.networks[0], DEFAULT_HIDDEN_SIZE, ())
        )

        def score(space: Space, level: Level) -> jax.Array:
            params = guide.init(jax.random.key(0), space, level)
            return guide.score(params, guide.prepare(params, space), level).ravel()

        try:
            with _attribute_errors_to("items, state_features or action_features"):
                scores, valid = self._evaluate_first_level(space, score)
        except InputError as error:
            raise ConformanceError(str(error)) from None
        _require(np.isfinite(scores[valid]).all(), "items or links give a value that is not finite")
