import functools

import jax
import numpy as np
import pytest
import reference

from plbs_jax import exploration, labels, lcs, search

pytestmark = pytest.mark.usefixtures("unoptimized_compilation")

WIDTH, LEVELS = 4, 8


@functools.partial(jax.jit, static_argnums=0)
def _label(labeller, instance):
    context = search.prepare(lcs.LCS, reference.ScoreGuide(), {}, instance)
    final_state = search.advance(context, search.start(context, WIDTH, trace_mode="destinations"))
    return labeller(context, final_state, LEVELS, jax.random.key(0)), search.solution(
        context, final_state
    )


def label_levels(labeller, strings):
    """Returns the solution's letters, and the depth and `{node: target}` of each level."""
    examples, solution = jax.device_get(_label(labeller, lcs.pad(strings, reference.SMALL)))
    levels = []
    for parents, g, targets, label_mask in zip(
        examples.levels.parents,
        examples.levels.g,
        examples.targets,
        examples.label_mask,
        strict=True,
    ):
        nodes = {
            reference.child(strings, parents[parent, :3].tolist(), letter): targets[parent, letter]
            for parent, letter in np.argwhere(label_mask)
        }
        assert len(nodes) == label_mask.sum() > 0
        levels.append((int(g[label_mask][0]), nodes))
    return solution.actions[: solution.depth], levels


@pytest.fixture(params=range(5))
def strings(request):
    return reference.make_random_strings(request.param, 3, 28, 4)


def expand_beam(strings, beam):
    return {node for parent in beam for node in reference.children(strings, parent).values()}


def test_best_path(strings):
    word, levels = label_levels(labels.BestPath(), strings)
    beams = reference.run_beam_search(strings, WIDTH)
    for depth, targets in levels:
        on_path = functools.reduce(
            functools.partial(reference.child, strings), word[:depth], beams[0][0]
        )
        assert targets == {node: node == on_path for node in expand_beam(strings, beams[depth - 1])}


def test_all_best_paths(strings):
    beams = reference.run_beam_search(strings, WIDTH)
    on_path = [set(beams[-1])]
    for beam in beams[-2::-1]:
        on_path.insert(0, {node for node in beam if expand_beam(strings, [node]) & on_path[0]})
    for depth, targets in label_levels(labels.AllBestPaths(), strings)[1]:
        assert targets == {
            node: node in on_path[depth] for node in expand_beam(strings, beams[depth - 1])
        }


@pytest.mark.parametrize(
    "labeller",
    [
        labels.NestedSearch(2),
        labels.NestedSearch(2, depth=40),
        exploration.postpone_bootstrapping(labels.NestedSearch(2, depth=3), progress=0.9),
    ],
)
def test_nested_search_and_bootstrapping_past_the_end(strings, labeller):
    for depth, targets in label_levels(labeller, strings)[1]:
        assert targets == {
            n: depth + len(reference.run_beam_search(strings, 2, n)) - 1 for n in targets
        }


def test_bootstrapping(strings):
    levels = label_levels(labels.NestedSearch(2, depth=3), strings)[1]
    assert levels[-1][0] == len(reference.run_beam_search(strings, WIDTH)) - 3
    for depth, targets in levels:
        searches = {node: reference.run_beam_search(strings, 2, node, depth=3) for node in targets}
        scores = {
            node: reference.score(beams[3][0]) for node, beams in searches.items() if len(beams) > 3
        }
        values = list(scores.values()) or [0]
        for node, target in targets.items():
            expected = depth + len(searches[node]) - 1
            if node in scores:
                expected += 1 / (
                    1 + np.exp((np.mean(values) - scores[node]) / (np.std(values) + 1e-9))
                )
            if np.std(values) > 100 or node not in scores:  # Float32 cannot standardise less.
                assert target == pytest.approx(expected, abs=2e-3)


def test_single_nodes(strings):
    for depth, targets in label_levels(labels.NestedSearch(2, nodes_per_level=1), strings)[1]:
        ((node, target),) = targets.items()
        assert target == depth + len(reference.run_beam_search(strings, 2, node)) - 1


@functools.partial(jax.jit, static_argnums=0)
def _follow(collection, instance, actions):
    context = search.prepare(lcs.LCS, reference.ScoreGuide(), {}, instance)
    teacher = labels.Teacher(collection=collection)
    examples, value = teacher.collect(context, 2, LEVELS, jax.random.key(0), actions)
    return labels.follow_path(context, 2, actions, collection)[0].trace.beam, examples, value


@pytest.mark.parametrize("name", labels.COLLECTIONS)
def test_each_way_to_collect_beside_a_teacher(strings, name):
    path, word = [tuple(map(len, strings))], []
    while options := reference.children(strings, path[-1]):  # A path that the guide does not like.
        word.append(sorted(options, key=lambda a: sum(options[a]))[-min(len(options), 2)])
        path.append(options[word[-1]])
    actions = np.pad(word, (0, 32 - len(word)), constant_values=-1).astype(np.int32)
    actual = _follow(labels.COLLECTIONS[name], lcs.pad(strings, reference.SMALL), actions)
    beams, examples, value = jax.device_get(actual)
    assert value == len(word)

    beam, losses = path[:1], 0
    for depth, node in enumerate(path[1:-1], 1):
        beam = sorted(expand_beam(strings, beam), key=reference.score, reverse=True)[:2]
        if node not in beam:
            losses += 1
            mended = {"stop": [], "reset": [node], "continue": beam, "oracle": [*beam[:1], node]}
            beam = mended[name]
        assert set(map(tuple, beams.nodes[depth, beams.beam_mask[depth], :3].tolist())) == set(beam)
    assert losses

    levels = examples.levels
    for parents, g, targets in zip(levels.parents, levels.g, examples.targets, strict=True):
        ((parent, letter),) = np.argwhere(targets)
        label_mask = reference.child(strings, parents[parent, :3].tolist(), letter)
        assert name == "continue" or label_mask == path[int(g[parent, letter])]


@pytest.mark.parametrize(
    "labeller", [labels.BestPath(), labels.NestedSearch(2, depth=3), labels.Teacher(8)]
)
def test_a_tail_bias_of_1_labels_only_the_last_levels(labeller):
    instance = lcs.pad(reference.make_random_strings(0, 3, 28, 2), reference.SMALL)

    @jax.jit
    def collect(tail_bias):
        context = search.prepare(lcs.LCS, reference.ScoreGuide(), {}, instance)
        return labeller.collect(context, WIDTH, LEVELS, jax.random.key(0), tail_bias=tail_bias)

    for tail_bias, is_only_tail in (0.0, False), (1.0, True):
        examples, length = collect(tail_bias)
        depths = examples.levels.g[examples.label_mask]
        assert length - 3 <= depths.max() <= length
        assert (depths.min() > length - 8) == is_only_tail
