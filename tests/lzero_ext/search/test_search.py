"""The search, given exact models, against value iteration and a plain reference."""

import math

import numpy as np
import pytest

from lzero_ext.algorithms.muzero.transitions import CachedReturnModel
from lzero_ext.search.policies import SearchConfig, get_sequential_halving_schedule, gumbel_muzero_policy, muzero_policy
from lzero_ext.search.tree import RecurrentFnOutput, SelectionParams


def run_gumbel(model, simulation_count, considered_count, rng=None, **selection):
    config = SearchConfig(simulation_count, SelectionParams(**selection), considered_count, rng=rng)
    return gumbel_muzero_policy(model, config)


def run_puct(model, simulation_count, rng=None, temperature=1.0):
    return muzero_policy(model, SearchConfig(simulation_count, rng=rng, temperature=temperature))


class TableModel:
    """A deterministic MDP as tables over (state, action)."""

    def __init__(self, roots, next_state, reward, discount, value=None, logits=None, prior_q=None):
        self.next_state, self.reward, self.discount = next_state, reward, np.broadcast_to(discount, reward.shape)
        self.value = np.zeros(len(reward)) if value is None else value
        self.logits = np.full(reward.shape, -math.log(reward.shape[1])) if logits is None else logits
        self.prior_q = np.broadcast_to(self.value[:, None], reward.shape) if prior_q is None else prior_q
        self.states = np.zeros((len(roots), 2001), int)
        self.states[:, 0] = roots
        self.call_count, self.action_count = 0, reward.shape[1]

    def get_root(self):
        return self.logits[self.states[:, 0]], self.prior_q[self.states[:, 0]]

    def expand(self, parents, actions, nodes):
        self.call_count += 1
        before = np.take_along_axis(self.states, parents, axis=1)
        after = self.states[:, nodes] = self.next_state[before, actions]
        return RecurrentFnOutput(
            self.reward[before, actions], self.discount[before, actions], self.value[after], self.logits[after]
        )


def create_random_mdp(rng, states, actions):
    terminated = rng.random((states, actions)) < 0.1
    return (
        rng.integers(states, size=(states, actions)),
        rng.normal(size=(states, actions)),
        np.where(terminated, 0, 0.9),
    )


def run_value_iteration(next_state, reward, discount):
    q = np.zeros_like(reward)
    for _ in range(300):
        q = reward + discount * q.max(1)[next_state]
    return q


@pytest.mark.parametrize("seed", range(5))
def test_with_true_values_one_visit_each_finds_the_optimal_action(seed):
    mdp = create_random_mdp(np.random.default_rng(seed), states=40, actions=5)
    q = run_value_iteration(*mdp)
    result = run_gumbel(TableModel(range(40), *mdp, value=q.max(1)), 5, 5)
    np.testing.assert_array_equal(result.action, q.argmax(1))
    np.testing.assert_array_equal(result.action_weights.argmax(1), q.argmax(1))


def test_with_no_values_at_all_a_long_search_finds_the_optimal_action():
    """Fifty random three-move games, each a full tree with a reward on every move."""
    rng, games, size = np.random.default_rng(0), 50, 15
    local = np.minimum(2 * np.arange(size)[:, None] + [1, 2], size - 1)
    next_state = np.concatenate([local + game * size for game in range(games)])
    depth = np.tile(np.log2(np.arange(size) + 1).astype(int), games)[:, None]
    reward = np.where(depth < 3, rng.integers(10, size=next_state.shape), 0.0)
    discount = np.where(depth < 2, 1.0, 0.0)
    roots = np.arange(games) * size
    q = run_value_iteration(next_state, reward, discount)[roots]

    def count_optimal(simulations):
        # A small sigma: the default one is greedy enough to leave a branch unvisited for a very long time.
        model = TableModel(roots, next_state, reward, discount)
        action = run_gumbel(model, simulations, 2, c_visit=0.0, c_scale=0.05).action
        return np.sum(q[np.arange(games), action] == q.max(1))

    assert count_optimal(2) < count_optimal(2000) == games


@pytest.mark.parametrize("prior_q_visits", [0.0, 1.0])
def test_deeper_search_finds_what_one_step_cannot(prior_q_visits):
    """Action 0 terminates with a reward of 1. Action 1 starts a chain whose fourth step has a reward of 10."""
    next_state = np.array([[4, 1], [2, 2], [3, 3], [4, 4], [4, 4]])
    reward = np.array([[1, 0], [0, 0], [0, 0], [10, 10], [0, 0]], float)

    def select_action(simulations):
        model = TableModel([0], next_state, reward, np.where(next_state == 4, 0, 0.9))
        return run_gumbel(model, simulations, 2, prior_q_visits=prior_q_visits).action.item()

    assert (select_action(2), select_action(64)) == (0, 1)


def test_nothing_counts_after_the_end_of_an_episode():
    next_state, reward = np.array([[1, 2], [1, 1], [2, 2]]), np.array([[0, 1], [100, 100], [0, 0]], float)
    model = TableModel([0], next_state, reward, np.array([[0, 1], [1, 1], [1, 1]]), value=np.array([0, 100.0, 0]))
    result = run_gumbel(model, 16, 2)
    assert result.action.item() == 1
    assert result.tree.return_sum[0, 0].tolist() == [0, 8]


def run_reference_gumbel(model, root, simulations, considered, gumbel):
    """Gumbel MuZero as its paper defines it: one tree, one simulation at a time, in plain Python."""
    actions = range(model.reward.shape[1])

    def create_node(state):
        return {"state": state, "children": {}, "returns": [[] for _ in actions]}

    def get_improved_logits(n):
        logits, counts = model.logits[n["state"]], [len(returns) for returns in n["returns"]]
        q = {a: np.mean(n["returns"][a]) for a in actions if counts[a]}
        observed_q = np.average(list(q.values()), weights=np.exp(logits[list(q)])) if q else 0
        mixed = (model.value[n["state"]] + sum(counts) * observed_q) / (1 + sum(counts))
        completed = np.array([q.get(a, mixed) for a in actions])
        return logits + (50 + max(counts)) * 0.1 * (completed - completed.min()) / max(np.ptp(completed), 1e-8)

    def softmax(logits):
        return np.exp(logits) / np.exp(logits).sum()

    def simulate(n, a):
        if a in n["children"]:
            child = n["children"][a]
            counts = np.array([len(returns) for returns in child["returns"]])
            child_return = simulate(
                child, int(np.argmax(softmax(get_improved_logits(child)) - counts / (1 + counts.sum())))
            )
        else:
            n["children"][a] = create_node(model.next_state[n["state"], a])
            child_return = model.value[n["children"][a]["state"]]
        n["returns"][a].append(model.reward[n["state"], a] + model.discount[n["state"], a] * child_return)
        return n["returns"][a][-1]

    def select_top(candidates, count):
        return sorted(candidates, key=lambda a: -(gumbel[a] + get_improved_logits(root_node)[a]))[:count]

    root_node, budget = create_node(root), simulations
    remaining = select_top(actions, min(considered, simulations))
    phases = max(1, math.ceil(math.log2(len(remaining))))
    while budget:
        for _ in range(max(1, simulations // (phases * len(remaining)))):
            for a in select_top(remaining, budget):
                simulate(root_node, a)
                budget -= 1
        if budget:
            remaining = select_top(remaining, max(2, len(remaining) // 2))
    return (
        select_top(remaining, 1)[0],
        [len(returns) for returns in root_node["returns"]],
        softmax(get_improved_logits(root_node)),
    )


@pytest.mark.parametrize(
    ("simulations", "considered"), [(1, 4), (3, 8), (6, 4), (7, 2), (9, 1), (16, 8), (25, 5), (50, 7), (100, 8)]
)
def test_the_halving_agrees_with_a_plain_reference(simulations, considered):
    rng = np.random.default_rng(simulations)
    logits = np.log(rng.dirichlet(np.full(8, 3.0), size=30))
    model = TableModel(range(30), *create_random_mdp(rng, 30, 8), value=rng.normal(size=30), logits=logits)
    result = run_gumbel(model, simulations, considered, np.random.default_rng(1))
    for root, gumbel in enumerate(np.random.default_rng(1).gumbel(size=(30, 8))):
        action, visits, policy = run_reference_gumbel(model, root, simulations, considered, gumbel)
        assert (result.action[root], result.tree.visit_counts[root, 0].tolist()) == (action, visits)
        np.testing.assert_allclose(result.action_weights[root], policy, atol=1e-4)


def test_the_schedule_is_the_one_in_the_paper():
    """200 simulations over 16 actions visit each candidate 3, 6, 12 and 25 times; the last phase gets the remainder."""
    candidate_counts = [remaining for remaining, _ in get_sequential_halving_schedule(16, 200)]
    assert [candidate_counts.count(remaining) for remaining in (16, 8, 4, 2)] == [3, 6, 12, 25 + 3]


@pytest.mark.parametrize("trees", [1, 30])
def test_the_model_is_called_once_per_simulation_batch_for_any_number_of_trees(trees):
    model = TableModel(range(trees), *create_random_mdp(np.random.default_rng(0), 30, 8))
    result = run_gumbel(model, 16, 8)
    assert model.call_count == result.tree.visit_counts[:, 0].max() == 4  # batches of 8, 4, 2 and 2
    assert (result.tree.visit_counts[:, 0].sum(1) == 16).all()


def test_prior_q_values_choose_the_candidates_and_complete_the_unvisited():
    """Actions 1 and 2 have the highest prior Q-values, and each reward exceeds its prior Q-value by 3."""
    prior_q = np.array([[0.0, 2.0, 4.0, 1.0]])
    model = TableModel([0], np.zeros((1, 4), int), prior_q + 3, 0.0, prior_q=prior_q)
    result = run_gumbel(model, 2, 2, c_visit=1.0, c_scale=0.5, prior_q_visits=1.0)
    assert result.tree.visit_counts[0, 0].tolist() == [0, 1, 1, 0]
    # Visited: halfway from estimate to return, so up by 1.5. Unvisited: up by 2/3 of that.
    weights = np.exp((np.array([1.0, 3.5, 5.5, 2.0]) - 1) / 4.5)
    np.testing.assert_allclose(result.action_weights[0], weights / weights.sum(), rtol=1e-5)


def test_among_equal_values_the_selected_action_is_sampled_from_the_prior():
    prior = np.array([[0.6, 0.3, 0.1]])
    model = TableModel([0] * 4000, np.zeros((1, 3), int), np.zeros((1, 3)), 0.9, logits=np.log(prior))
    action = run_gumbel(model, 2, 2, np.random.default_rng(0)).action
    np.testing.assert_allclose(np.bincount(action) / 4000, prior[0], atol=0.025)


SEARCHES = {
    "gumbel": lambda model, simulations, rng=None: run_gumbel(model, simulations, 8, rng),
    "puct": lambda model, simulations, rng=None: run_puct(model, simulations, rng),
}


def run_reference_puct(model, root, simulations):
    """MuZero's search in plain Python, with an unvisited action at its node's mixed value."""
    actions, observed_q = range(model.action_count), []

    def create_node(state):
        return {"state": state, "children": {}, "returns": [[] for _ in actions]}

    def simulate(n):
        prior, counts = np.exp(model.logits[n["state"]]), np.array([len(returns) for returns in n["returns"]])
        q = {a: np.mean(n["returns"][a]) for a in actions if counts[a]}
        visited = np.average(list(q.values()), weights=prior[list(q)]) if q else 0
        mixed = (model.value[n["state"]] + counts.sum() * visited) / (1 + counts.sum())
        weight = math.sqrt(counts.sum() + 1) * (1.25 + math.log((counts.sum() + 19654) / 19652))
        values = np.array([q.get(a, mixed) for a in actions]) / max(np.ptp(observed_q or [0]), 1e-8)
        a = int(np.argmax(values + weight * prior / (1 + counts)))
        step = n["state"], a
        if a in n["children"]:
            child_return = simulate(n["children"][a])
        else:
            n["children"][a], child_return = create_node(model.next_state[step]), model.value[model.next_state[step]]
        n["returns"][a].append(model.reward[step] + model.discount[step] * child_return)
        observed_q.append(np.mean(n["returns"][a]))
        return n["returns"][a][-1]

    root_node = create_node(root)
    for _ in range(simulations):
        simulate(root_node)
    return [len(returns) for returns in root_node["returns"]]


@pytest.mark.parametrize("discount", [0.9, -1.0])
def test_puct_agrees_with_a_plain_reference(discount):
    rng = np.random.default_rng(0)
    next_state, reward, _ = create_random_mdp(rng, 20, 4)
    logits = np.log(rng.dirichlet(np.full(4, 3.0), size=20))
    model = TableModel(range(20), next_state, reward, discount, value=rng.normal(size=20), logits=logits)
    result = run_puct(model, 40)
    assert (result.action_weights * 40).round().tolist() == [run_reference_puct(model, root, 40) for root in range(20)]


@pytest.mark.parametrize("temperature", [1.0, 0.5])
def test_puct_samples_an_action_by_its_visits_at_a_temperature(temperature):
    model = TableModel([0] * 4000, np.zeros((1, 2), int), np.zeros((1, 2)), 0.9, logits=np.log([[0.75, 0.25]]))
    result = run_puct(model, 8, np.random.default_rng(0), temperature)
    weights = result.action_weights[0] ** (1 / temperature)
    assert result.action.mean() == pytest.approx(weights[1] / weights.sum(), abs=0.025)
    assert 0 < weights[1] < weights[0]


@pytest.mark.parametrize("search", SEARCHES.values(), ids=SEARCHES)
@pytest.mark.parametrize("seed", range(3))
def test_a_masked_action_is_never_taken_at_any_depth(search, seed):
    rng = np.random.default_rng(seed)
    next_state, reward, discount = create_random_mdp(rng, 30, 6)
    legal = (rng.random((30, 6)) < 0.3) | np.eye(6, dtype=bool)[rng.integers(6, size=30)]
    logits = np.where(legal, -np.log(legal.sum(1, keepdims=True)), -np.inf)
    model = TableModel(range(30), next_state, np.where(legal, reward, 1e6), discount, logits=logits)
    result = search(model, 25, rng)
    assert legal[np.arange(30), result.action].all()
    assert not result.action_weights[~legal].any()
    np.testing.assert_allclose(result.action_weights.sum(1), 1, rtol=1e-5)
    assert np.abs(result.tree.reward).max() < 10


@pytest.mark.parametrize("search", SEARCHES.values(), ids=SEARCHES)
def test_a_cached_return_replaces_its_whole_subtree(search):
    model = TableModel([0, 0], np.zeros((1, 2), int), np.array([[0.0, 1.0]]), 0.5)
    result = search(CachedReturnModel(model, np.array([0, -1]), np.array([7.0, 7.0])), 30)
    assert result.action.tolist() == [0, 1]
    assert result.q_values[0, 0] == 7
    assert not result.tree.visit_counts[0, result.tree.child[0, 0, 0]].any()


def test_a_chance_node_backs_up_the_mean_and_not_the_maximum():
    """Action 0 leads to a chance node whose reward is 10 with probability 0.25, or else 0. Action 1 gives 4."""

    class ChanceModel(TableModel):
        def expand(self, parents, actions, nodes):
            return super().expand(parents, actions, nodes)._replace(is_chance=self.states[:, nodes] == 1)

    next_state, reward = np.array([[1, 2], [2, 2], [2, 2]]), np.array([[0, 4], [10, 0], [0, 0]], float)
    tables = next_state, reward, next_state == 1, None, np.log([[0.5, 0.5], [0.25, 0.75], [0.5, 0.5]])
    assert run_gumbel(TableModel([0], *tables), 200, 2).action == 0
    result = run_gumbel(ChanceModel([0], *tables), 200, 2)
    assert result.action == 1
    np.testing.assert_allclose(result.q_values[0], [2.5, 4], atol=0.1)
