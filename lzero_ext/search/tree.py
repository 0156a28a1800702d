"""A batch of search trees in preallocated arrays, and the simulation loop: select, expand, back up.

Shapes: B trees, N nodes per tree, K actions per node, W leaves per tree in one simulation batch. Node 0 is the root.
An action whose logit is -inf is never selected. Values are from the view of the player who moves at a node.
"""

from typing import NamedTuple, Protocol

import numpy as np

from lzero_ext.utils.jit import jit, jit_inline

UNEXPANDED = -1
NO_FORCED_ACTION = -1  # as a root action: select it as at an interior node


class RecurrentFnOutput(NamedTuple):
    """A model's output for a batch of new leaves."""

    reward: np.ndarray  # (B, W)
    discount: np.ndarray  # (B, W) 0 after a terminal state, and negative if the player changes
    value: np.ndarray  # (B, W)
    prior_logits: np.ndarray | float  # (B, W, K) log-probabilities, or one number for a uniform prior
    is_chance: np.ndarray | None = None  # (B, W)


class SearchModel(Protocol):
    """What a search needs from a model. The model stores the state of each node; actions are indices below K."""

    @property
    def action_count(self) -> int:
        """The largest number of valid actions at a root."""

    def get_root(self) -> tuple[np.ndarray, np.ndarray]:
        """Return the prior log-probability (B, K) and the prior Q-value (B, K) of each root action."""

    def expand(self, parents: np.ndarray, actions: np.ndarray, nodes: slice) -> RecurrentFnOutput:
        """Apply `actions` (B, W) to the states of `parents` (B, W), and store the new states as `nodes`."""


class Tree(NamedTuple):
    """The statistics of B trees."""

    parent: np.ndarray  # (B, N)
    action: np.ndarray  # (B, N) the action from the parent
    reward: np.ndarray  # (B, N) of that action
    discount: np.ndarray  # (B, N) of that action
    is_chance: np.ndarray  # (B, N)
    child: np.ndarray  # (B, N, K)
    prior_logits: np.ndarray  # (B, N, K)
    prior_q: np.ndarray  # (B, N, K) the value of an action before its first visit
    visit_counts: np.ndarray  # (B, N, K)
    return_sum: np.ndarray  # (B, N, K)
    q_bounds: np.ndarray  # (B, 2) the minimum and maximum Q-value in each tree


class SelectionParams(NamedTuple):
    """How an interior node selects an action: by Gumbel MuZero's improved policy, or by PUCT."""

    c_visit: float = 50.0
    c_scale: float = 0.1
    prior_q_visits: float = 0.0  # the number of visits that `Tree.prior_q` counts for
    use_puct: bool = False
    pb_c_init: float = 1.25
    pb_c_base: float = 19652.0
    min_q_range: float = 1e-8  # the smallest divisor in min-max normalization
    max_depth: int = 2**31


def create_tree(model: SearchModel, simulation_count: int) -> Tree:
    """Return trees that hold the model's roots, with space for `simulation_count` more nodes each."""
    prior_logits, prior_q = model.get_root()
    batch_size, action_count = prior_logits.shape
    per_node = (batch_size, simulation_count + 1)
    per_action = (*per_node, action_count)
    tree = Tree(
        parent=np.zeros(per_node, np.int64),
        action=np.zeros(per_node, np.int64),
        reward=np.zeros(per_node, np.float32),
        discount=np.zeros(per_node, np.float32),
        is_chance=np.zeros(per_node, np.bool_),
        child=np.full(per_action, UNEXPANDED, np.int32),
        prior_logits=np.zeros(per_action, np.float32),
        prior_q=np.zeros(per_action, np.float32),
        visit_counts=np.zeros(per_action, np.int32),
        return_sum=np.zeros(per_action, np.float32),
        q_bounds=np.tile(np.array([np.inf, -np.inf], np.float32), (batch_size, 1)),
    )
    tree.prior_logits[:, 0], tree.prior_q[:, 0] = prior_logits, prior_q
    return tree


def run_simulations(
    tree: Tree, model: SearchModel, root_actions: np.ndarray, first_node: int, params: SelectionParams
) -> None:
    """Run one simulation through each of `root_actions` (B, W), which adds W nodes from `first_node` on."""
    nodes = slice(first_node, first_node + root_actions.shape[1])
    select_leaves(tree, np.ascontiguousarray(root_actions), first_node, params)
    leaves = model.expand(tree.parent[:, nodes], tree.action[:, nodes], nodes)
    tree.reward[:, nodes], tree.discount[:, nodes] = leaves.reward, leaves.discount
    tree.prior_logits[:, nodes] = leaves.prior_logits
    if leaves.is_chance is not None:
        tree.is_chance[:, nodes] = leaves.is_chance
    backup(tree, np.ascontiguousarray(leaves.value, np.float32), first_node)


def get_principal_variation(tree: Tree, b: int, root_action: int) -> list[tuple[int, int]]:
    """Return each decision node and its action, along `root_action` and then the most visited actions of tree `b`."""
    edges, node = [(0, root_action)], tree.child[b, 0, root_action]
    while node != UNEXPANDED and tree.visit_counts[b, node].any():
        action = int(np.lexsort((tree.return_sum[b, node], tree.visit_counts[b, node]))[-1])
        if not tree.is_chance[b, node]:
            edges.append((int(node), action))
        node = tree.child[b, node, action]
    return edges


@jit
def select_leaves(tree: Tree, root_actions: np.ndarray, first_node: int, params: SelectionParams) -> None:
    """Descend from each of `root_actions` (B, W), and attach nodes `first_node` to `first_node + W` as leaves.

    A descent that reaches a terminal state, `params.max_depth` or a leaf of the same batch attaches that node again.
    """
    scratch = np.empty(tree.visit_counts.shape[2])
    for b in range(root_actions.shape[0]):
        for w in range(root_actions.shape[1]):
            node, action, depth = 0, root_actions[b, w], 1
            while True:
                if action == NO_FORCED_ACTION:
                    if tree.is_chance[b, node]:
                        action = _select_chance_outcome(tree, b, node)
                    elif params.use_puct:
                        action = _select_puct_action(tree, b, node, params, scratch)
                    else:
                        action = _select_gumbel_interior_action(tree, b, node, params, scratch)
                child = tree.child[b, node, action]
                is_new = child == UNEXPANDED or child >= first_node
                if is_new or tree.discount[b, child] == 0 or depth == params.max_depth:
                    break
                node, action, depth = child, NO_FORCED_ACTION, depth + 1
            tree.child[b, node, action] = first_node + w
            tree.parent[b, first_node + w] = node
            tree.action[b, first_node + w] = action


@jit
def backup(tree: Tree, values: np.ndarray, first_node: int) -> None:
    """Propagate the `values` (B, W) of the leaves `first_node` to `first_node + W` up to their roots."""
    for b in range(values.shape[0]):
        for w in range(values.shape[1]):
            node, value = first_node + w, values[b, w]
            for a in range(tree.prior_q.shape[2]):
                tree.prior_q[b, node, a] = value
            while node != 0:
                value = tree.reward[b, node] + tree.discount[b, node] * value
                node, action = tree.parent[b, node], tree.action[b, node]
                tree.visit_counts[b, node, action] += 1
                tree.return_sum[b, node, action] += value
                mean = tree.return_sum[b, node, action] / tree.visit_counts[b, node, action]
                tree.q_bounds[b, 0] = min(tree.q_bounds[b, 0], mean)
                tree.q_bounds[b, 1] = max(tree.q_bounds[b, 1], mean)


@jit
def get_root_q_values(tree: Tree, params: SelectionParams) -> np.ndarray:
    """Return the completed Q-value of each root action, (B, K)."""
    q_values = np.empty(tree.visit_counts[:, 0].shape)
    for b in range(len(q_values)):
        _complete_q_values(tree, b, 0, params, q_values[b])
    return q_values


@jit
def get_root_improved_logits(tree: Tree, params: SelectionParams) -> np.ndarray:
    """Return the logits of the improved policy at each root, (B, K)."""
    logits = np.empty(tree.visit_counts[:, 0].shape)
    for b in range(len(logits)):
        _compute_improved_logits(tree, b, 0, params, logits[b])
    return logits


@jit_inline
def _complete_q_values(tree: Tree, b: int, node: int, params: SelectionParams, out: np.ndarray) -> None:
    """Write the Q-value of each action of one node into `out` (K,).

    An unvisited action has its prior Q-value, shifted by the residual of the visited actions. Where all prior
    Q-values equal the node's value, that is exactly Gumbel MuZero's mixed value.
    """
    total_visits, weighted_residual, visited_mass = 0, 0.0, 0.0
    for a in range(len(out)):
        visits, prior_q = tree.visit_counts[b, node, a], tree.prior_q[b, node, a]
        if visits > 0:
            out[a] = (tree.return_sum[b, node, a] + params.prior_q_visits * prior_q) / (visits + params.prior_q_visits)
            prior = np.exp(np.float64(tree.prior_logits[b, node, a]))
            weighted_residual += prior * (out[a] - prior_q)
            visited_mass += prior
            total_visits += visits
    shift = weighted_residual / visited_mass * total_visits / (total_visits + 1) if visited_mass > 0 else 0.0
    for a in range(len(out)):
        if tree.visit_counts[b, node, a] == 0:
            out[a] = tree.prior_q[b, node, a] + shift


@jit_inline
def _compute_improved_logits(tree: Tree, b: int, node: int, params: SelectionParams, out: np.ndarray) -> None:
    """Write prior logits + sigma(completed Q-values) of one node into `out` (K,)."""
    _complete_q_values(tree, b, node, params, out)
    low, high, max_visits = np.inf, -np.inf, 0
    for a in range(len(out)):
        if tree.prior_logits[b, node, a] > -np.inf:
            low, high, max_visits = min(low, out[a]), max(high, out[a]), max(max_visits, tree.visit_counts[b, node, a])
    scale = (params.c_visit + max_visits) * params.c_scale / max(high - low, params.min_q_range)
    for a in range(len(out)):
        out[a] = tree.prior_logits[b, node, a] + scale * (out[a] - low)


@jit_inline
def _select_gumbel_interior_action(tree: Tree, b: int, node: int, params: SelectionParams, scratch: np.ndarray) -> int:
    """Return the action whose visit fraction is furthest below its probability under the improved policy."""
    _compute_improved_logits(tree, b, node, params, scratch)
    max_logit, mass, total_visits = -np.inf, 0.0, 0
    for a in range(len(scratch)):
        max_logit = max(max_logit, scratch[a])
    for a in range(len(scratch)):
        scratch[a] = np.exp(scratch[a] - max_logit)
        mass += scratch[a]
        total_visits += tree.visit_counts[b, node, a]
    best_action, best_score = 0, -np.inf
    for a in range(len(scratch)):
        score = scratch[a] / mass - tree.visit_counts[b, node, a] / (1 + total_visits)
        if score > best_score:
            best_action, best_score = a, score
    return best_action


@jit_inline
def _select_puct_action(tree: Tree, b: int, node: int, params: SelectionParams, scratch: np.ndarray) -> int:
    """Return the action that maximizes its normalized Q-value plus PUCT's exploration bonus."""
    _complete_q_values(tree, b, node, params, scratch)
    node_visits = 1
    for a in range(len(scratch)):
        node_visits += tree.visit_counts[b, node, a]
    pb_c = np.sqrt(node_visits) * (params.pb_c_init + np.log((node_visits + params.pb_c_base + 1) / params.pb_c_base))
    q_range = max(tree.q_bounds[b, 1] - tree.q_bounds[b, 0], params.min_q_range)
    best_action, best_score = 0, -np.inf
    for a in range(len(scratch)):
        if tree.prior_logits[b, node, a] > -np.inf:
            bonus = pb_c * np.exp(tree.prior_logits[b, node, a]) / (1 + tree.visit_counts[b, node, a])
            score = scratch[a] / q_range + bonus
            if score > best_score:
                best_action, best_score = a, score
    return best_action


@jit_inline
def _select_chance_outcome(tree: Tree, b: int, node: int) -> int:
    """Return the outcome that keeps the visit counts closest to the outcome probabilities (quasi-random sampling)."""
    best_outcome, best_score = 0, -np.inf
    for c in range(tree.visit_counts.shape[2]):
        score = np.exp(tree.prior_logits[b, node, c]) / (1 + tree.visit_counts[b, node, c])
        if score > best_score:
            best_outcome, best_score = c, score
    return best_outcome
