"""Pure Python references for what the library computes, and small test instances."""

import dataclasses
import functools
import itertools
import math
from pathlib import Path

import jax.numpy as jnp
import numpy as np

from plbs_jax import lcs
from plbs_jax.guide import Guide
from plbs_jax.lcs.space import children_by_string

FIXTURES = Path(__file__).parent / "fixtures"
TINY_RUN = f"--flagfile={FIXTURES / 'version_1/lcs_paper' / 'train.flags'}", "--learning_rate=1e-3"
SMALL = lcs.Shape(16, 32, 4)


def make_random_strings(seed, num_strings, length, num_letters):
    return list(np.random.default_rng(seed).integers(num_letters, size=(num_strings, length)))


def to_texts(strings, alphabet="ACGT"):
    return ["".join(alphabet[letter] for letter in string) for string in strings]


def make_family(seed, num_strings, length, rate=0.02):
    """Returns mutants of one parent, each with one long insertion, and the conserved length."""
    rng = np.random.default_rng(seed)
    parent = rng.integers(4, size=length)
    strings, conserved = [], np.ones(length, bool)
    for _ in range(num_strings):
        changed, deleted = rng.random((2, length)) < rate
        conserved &= ~changed & ~deleted
        string = np.where(changed, rng.integers(4, size=length), parent)[~deleted]
        strings.append(np.insert(string, rng.integers(len(string)), rng.integers(4, size=30)))
    return to_texts(strings), int(conserved.sum())


def unpad(instance):
    """Returns the strings of a padded instance, in their original direction."""
    letters, lengths = np.asarray(instance.letters), np.asarray(instance.lengths)
    return [letters[: lengths[i], i][::-1] for i in range(int(instance.num_strings))]


def is_subsequence(sequence, string):
    position = 0
    for letter in string:
        position += position < len(sequence) and sequence[position] == letter
    return position == len(sequence)


def satisfies_patterns(sequence, texts, require=(), forbid=()):
    return (
        all(is_subsequence(sequence, text) for text in texts)
        and all(is_subsequence(pattern, sequence) for pattern in require)
        and not any(is_subsequence(pattern, sequence) for pattern in forbid)
    )


def child(strings, node, letter):
    """Returns the successor of a node, which is the remaining length of each string, or None."""
    suffixes = [
        list(string[len(string) - remaining :])
        for string, remaining in zip(strings, node, strict=True)
    ]
    if all(letter in suffix for suffix in suffixes):
        return tuple(len(suffix) - suffix.index(letter) - 1 for suffix in suffixes)
    return None


def children(strings, node):
    letters = sorted(set(strings[0]))
    return {a: successor for a in letters if (successor := child(strings, node, a)) is not None}


def compute_lcs_length(strings):
    @functools.cache
    def solve_from(node):
        return max(
            (1 + solve_from(successor) for successor in children(strings, node).values()), default=0
        )

    return solve_from(tuple(map(len, strings)))


def compute_pair_lcs_length(first, second):
    row = np.zeros(len(second) + 1, int)
    second = np.array(list(second))
    for letter in first:
        row[1:] = np.maximum.accumulate(np.maximum(row[1:], row[:-1] + (second == letter)))
    return row[-1]


def score(node):
    """Favors long suffixes, and differs between any two nodes of three short strings."""
    return 2**15 * sum(node) + node[0] + 32 * node[1]


@dataclasses.dataclass(frozen=True)
class ScoreGuide(Guide):
    def score(self, params, tables, level):
        return score(children_by_string(tables, level.parents[:, :3]).astype(jnp.float32))


def run_beam_search(strings, width, root=None, depth=math.inf):
    """Returns the beam of each level, starting with the root."""
    beams = [[root or tuple(map(len, strings))]]
    while len(beams) <= depth:
        level = {successor for node in beams[-1] for successor in children(strings, node).values()}
        if not level:
            break
        beams.append(sorted(level, key=score, reverse=True)[:width])
    return beams


def expected_length(node, num_letters):
    def compute_match_probability(k, remaining):
        p = 1 / num_letters
        return sum(
            math.comb(remaining, j) * p**j * (1 - p) ** (remaining - j)
            for j in range(k, remaining + 1)
        )

    probabilities = [
        math.prod(compute_match_probability(k, remaining) for remaining in node)
        for k in range(1, min(node) + 1)
    ]
    return sum(
        1 if p >= 1 else -math.expm1(num_letters**k * math.log1p(-p))
        for k, p in enumerate(probabilities, 1)
    )


def compute_scs_length(texts):
    @functools.cache
    def solve_from(suffixes):
        letters = {suffix[0] for suffix in suffixes if suffix}
        return min(
            (1 + solve_from(tuple(r.removeprefix(a) for r in suffixes)) for a in letters), default=0
        )

    return solve_from(tuple(texts))


def no_wait_makespan(times, order):
    """Starts each job at the first time step at which it overlaps no earlier job."""
    start, ends = 0, np.zeros(times.shape[1])
    for row in times[list(order)]:
        while (start + row.cumsum() - row < ends).any():
            start += 1
        ends = start + row.cumsum()
    return ends[-1]


def completion_times(times, order):
    """Returns the longest path to each job's last operation in the job-machine grid."""

    @functools.cache
    def compute_end_time(index, machine):
        if index < 0 or machine < 0:
            return 0
        before = max(compute_end_time(index - 1, machine), compute_end_time(index, machine - 1))
        return before + int(times[order[index]][machine])

    return [compute_end_time(index, len(times[0]) - 1) for index in range(len(order))]


def total_flowtime(times, order):
    return sum(completion_times(times, order))


def draw_routes(rng, job_count, machine_count):
    """Returns a job shop in which each job visits each machine once."""
    return [
        [(int(machine), int(rng.integers(1, 100))) for machine in rng.permutation(machine_count)]
        for _ in range(job_count)
    ]


def solve_job_shop(routes):
    """Returns the minimum makespan over all orders of the operations."""

    @functools.cache
    def solve_from(steps, job_ready, machine_ready):
        makespans = []
        for job, route in enumerate(routes):
            if steps[job] < len(route):
                machine, time = route[steps[job]]
                end = max(job_ready[job], machine_ready[machine]) + time
                successor = list(steps), list(job_ready), list(machine_ready)
                successor[0][job] += 1
                successor[1][job] = successor[2][machine] = end
                makespans.append(solve_from(*map(tuple, successor)))
        return min(makespans, default=max(job_ready))

    machine_count = 1 + max(machine for route in routes for machine, _ in route)
    return solve_from((0,) * len(routes), (0,) * len(routes), (0,) * machine_count)


def evaluate_job_shop(routes, start_times):
    """Returns the makespan of a schedule, and checks every pair of operations."""
    operations = [
        (job, machine, start, start + time)
        for job, (route, starts) in enumerate(zip(routes, start_times, strict=True))
        for (machine, time), start in zip(route, starts, strict=True)
    ]
    for first, second in itertools.combinations(operations, 2):
        assert first[0] != second[0] or first[3] <= second[2]
        assert first[1] != second[1] or first[3] <= second[2] or second[3] <= first[2]
    assert min(start for _, _, start, _ in operations) >= 0
    return max(end for *_, end in operations)


def makespan(times, order):
    return max(completion_times(times, order))


def get_fixture_name(run_directory):
    return run_directory.relative_to(FIXTURES).as_posix()
