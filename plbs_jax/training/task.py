"""From `Settings` to the objects of the method: a guide, a labeller, a loss and an optimiser."""

import dataclasses
import functools
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import optax

from plbs_jax import InputError, labels, losses, selfplay
from plbs_jax.domain import Domain, Size
from plbs_jax.guide import Guide, Params
from plbs_jax.policies import fixed_size
from plbs_jax.policies.networks import PolicyNetwork
from plbs_jax.policies.registry import PolicyRegistry
from plbs_jax.problem import Generator
from plbs_jax.storage import plugins
from plbs_jax.storage.policy import PolicyMetadata
from plbs_jax.training import datasets, defaults
from plbs_jax.training.settings import Settings

# As in the paper, the output layer starts at random too. Its weights are small, so that the first
# steps, whose labels exploration keeps unbiased, outweigh a bad initial preference.
_OUTPUT_VARIANCE = 1e-6


@dataclasses.dataclass(frozen=True)
class Task:
    """A network, its training data and its hyperparameters.

    Attributes:
      domain: The problem.
      settings: With defaults filled in.
      data: The instances.
      metadata: The metadata of the policy file.
      guide: The network.
      custom_network: The module's class, if the user supplied it.
      initial_params: The weights to fine-tune, if any.
    """

    domain: Domain
    settings: Settings
    data: datasets.Dataset
    metadata: PolicyMetadata
    guide: Guide
    custom_network: Callable | None
    initial_params: Params | None

    def make_config(
        self,
        generators: tuple[Generator, ...],
        loss: losses.Loss,
        optimizer: optax.GradientTransformation,
    ) -> selfplay.Config:
        """Returns the configuration of `selfplay.step`."""
        settings = self.settings
        assert settings.beam_width
        default_level_count = 2 if settings.labels == "nested" else 32
        return selfplay.Config(
            self.domain.problem,
            self.guide,
            generators,
            _make_labeller(settings),
            loss,
            optimizer,
            beam_width=settings.beam_width,
            instances_per_iteration=settings.instances_per_iteration,
            levels_per_instance=settings.levels_per_instance or default_level_count,
            buffer_size=settings.buffer_size,
            gradient_steps=settings.gradient_steps,
            batch_size=settings.batch_size,
            batch_instances=settings.batch_instances,
            exploration_iterations=settings.exploration_iterations or 0,
        )


def _make_labeller(settings: Settings) -> labels.Labeller | labels.Teacher:
    assert settings.beam_width
    if settings.labels == "nested":
        width = settings.nested_width or settings.beam_width
        return labels.NestedSearch(width, settings.nested_depth, settings.nested_nodes)
    if settings.labels == "teacher":
        width = settings.teacher_width or 4 * settings.beam_width
        return labels.Teacher(width, labels.COLLECTIONS[settings.collection or "oracle"])
    return labels.AllBestPaths() if settings.labels == "all_paths" else labels.BestPath()


def make_task(
    domain: Domain,
    settings: Settings,
    examples: Sequence[Any] = (),
    solutions: Sequence[Any] = (),
    sweep: Sequence[Mapping[str, Any]] = ({},),
    resumed: Mapping[str, Any] | None = None,
) -> Task:
    """Builds the task for the arguments of `Training`, or raises `InputError` if they conflict.

    A run that is `resumed` from these stored settings keeps its features and gets no new defaults.
    """
    policies = domain.policies
    data = datasets.make_dataset(domain, settings, examples, solutions)
    custom_network = settings.network if callable(settings.network) else None
    if isinstance(settings.network, str) and ":" in settings.network:
        custom_network = plugins.load(settings.network)
    metadata, params = _get_initial_policy(policies, settings, data.sizes, custom_network)
    if resumed and "features" in resumed:
        metadata = dataclasses.replace(metadata, features=resumed["features"])
    guide = policies.make_guide(metadata, custom_network)
    if metadata.network == "paper":
        network = PolicyNetwork(metadata.hidden_size, _OUTPUT_VARIANCE)
        guide = dataclasses.replace(guide, network=network)  # type: ignore[type-var]
    if metadata.trained_for and (settings.instances == "mixed" or len(data.generators) > 1):
        raise InputError(
            f"`network={metadata.network!r}` supports only one instance size; use `network='graph'`"
        )
    for example in data.examples:
        fixed_size.check_instance(policies, metadata, example)
    for size in () if data.examples else data.sizes:
        fixed_size.check_size(policies, metadata, size)

    settings = settings.with_defaults(
        {"network": metadata.network, "hidden_size": metadata.hidden_size}
    )
    network_defaults = defaults.get_network_defaults(metadata.network)
    settings = settings.with_defaults(
        {name: network_defaults[name] for name in ("loss", "beam_width")}
    )
    if not resumed:
        swept_losses = [run.get("loss", settings.loss) for run in sweep]
        settings = _choose_labels(settings, swept_losses, bool(solutions))
        settings = settings.with_defaults(defaults.get_run_defaults(settings, bool(solutions)))
    return Task(domain, settings, data, metadata, guide, custom_network, params)


def _get_initial_policy(
    policies: PolicyRegistry, settings: Settings, sizes: list[Size], custom_network: Callable | None
) -> tuple[PolicyMetadata, Params | None]:
    """Returns the metadata of the network to train, and its weights if it is fine-tuned."""
    requested = settings.to_dict()
    if settings.init_policy:
        policy = policies.load(settings.init_policy, custom_network)
        if policy.metadata is None:
            raise InputError(
                f"`init_policy={requested['init_policy']!r}`: expected a trained policy"
            )
        for name in "network", "hidden_size":
            stored = getattr(policy.metadata, name)
            if requested[name] not in (None, stored):
                raise InputError(f"`init_policy` has `{name}={stored!r}`, got {requested[name]!r}")
        return policy.metadata, policy.params
    network = requested["network"] or policies.networks[0]
    if network not in policies.networks and custom_network is None:
        names = ", ".join(policies.networks)
        raise InputError(f"`network={network!r}`: expected {names} or module:Class")
    largest_size = tuple(map(max, zip(*sizes, strict=True)))
    hidden_size = settings.hidden_size or defaults.get_network_defaults(network)["hidden_size"]
    return policies.describe(network, hidden_size, largest_size), None


def _choose_labels(
    settings: Settings, swept_losses: Sequence[str | Callable], has_solutions: bool
) -> Settings:
    """Fills in labels from which all losses can learn, or raises `InputError`."""
    needs_teacher = any(map(is_perceptron_last, swept_losses))
    uses_teacher = needs_teacher or has_solutions or settings.teacher_width or settings.collection
    settings = settings.with_defaults({"labels": "teacher" if uses_teacher else "path"})
    if needs_teacher and settings.labels in ("path", "all_paths"):
        raise InputError(
            f"`loss='pl'` cannot learn from `labels={settings.labels!r}`: it is nonzero only if "
            "the best node leaves the beam, and the search's own path never does. Omit `labels`"
        )
    if has_solutions and (settings.labels != "teacher" or settings.teacher_width):
        raise InputError("`solutions` serve as the teacher; omit `labels` and `teacher_width`")
    return settings


def parse_loss(loss: str | Callable, margin: Any = 0.0, scale_free: bool = False) -> losses.Loss:
    """Parses a sum of terms, each a loss's name or `module:function` with an optional `weight*`."""

    def configure_term(term: losses.Loss) -> losses.Loss:
        standardizes = scale_free and term in losses.MARGIN_LOSSES
        if term is losses.upper_bound:
            term = functools.partial(term, margin=margin)  # type: ignore[call-arg]
        return losses.scale_free(term) if standardizes else term

    terms = [(weight, configure_term(term)) for weight, term in parse_loss_terms(loss)]
    return losses.weighted_sum(*terms)


def is_perceptron_last(loss: str | Callable) -> bool:
    """Whether `pl` is the only term of a loss."""
    return {term for _, term in parse_loss_terms(loss)} == {losses.perceptron_last}


def check_loss(settings: Settings) -> None:
    """Raises `InputError` for an unknown loss, or for a margin that it would ignore."""
    assert settings.loss is not None
    has_margin = losses.upper_bound in [loss for _, loss in parse_loss_terms(settings.loss)]
    if settings.margin is not None and not has_margin:
        raise InputError("`margin` requires ub in `loss`")


def parse_loss_terms(loss: str | Callable) -> Iterator[tuple[float, losses.Loss]]:
    """Yields the weight and the function of each term of a loss."""
    if callable(loss):
        yield 1.0, loss
        return
    by_name = {**losses.BY_NAME, **{f.__name__: f for f in losses.BY_NAME.values()}}  # type: ignore[attr-defined]
    for term in loss.split("+"):
        match = re.fullmatch(r"\s*(?:(\d*\.?\d+(?:e-?\d+)?)\s*\*)?\s*([\w.:]+)\s*", term)
        if not match or not (match[2] in by_name or ":" in match[2]):
            names = ", ".join(losses.BY_NAME)
            raise InputError(f"`loss`: expected {names} or module:function, got {term!r}")
        yield float(match[1] or 1), by_name.get(match[2]) or plugins.load(match[2])
