"""A convolutional network that says, for neighbouring points of a map, how near in one chain they lie."""

import numpy as np
from scipy import special

from frazil.compute.threads import parallel_map
from frazil.data import Index, Real
from frazil.data.scorer import ANSWER_COUNT, LINK_COUNT, Network, rounds_in
from frazil.segmentation.autodiff import Value
from frazil.segmentation.graph import Graph, summed
from frazil.segmentation.lattice import Lattice, Scene, lattice_on
from frazil.segmentation.network import fixed_weights, inputs

CHAIN_GAPS_ATOMS = (24, 96, 400)
"""A link's answers are log odds: that the backbone runs along it, that its ends are within each of these gaps along
a chain, and that they lie in one subunit."""


def traced(weights: dict[str, Value], features: Real, neighbours: Index) -> Value:
    """(points, links × answers), from features that are already scaled. Every third round looks twice as far."""
    state = (Value(features) @ weights["input"]).rectified() @ weights["points"]
    for number in range(rounds_in(weights)):
        own = state.normalised()
        heard = (own @ weights[f"sent{number}"]).convolved(neighbours[int(number % 3 == 2)], weights[f"taps{number}"])
        state = state + (heard.rectified() * (own @ weights[f"gate{number}"])) @ weights[f"update{number}"]
    return (state.normalised() @ weights["last"]).rectified() @ weights["output"] + weights["output_bias"]


def _links(tracer: Network, lattice: Lattice, region: Index) -> tuple[Index, Index, Real]:
    """The regions at the two ends of each link that leaves one, and the mean of both ends' answers."""
    log_odds = traced(fixed_weights(tracer), inputs(tracer, lattice.features), lattice.neighbours).array
    log_odds, own, linked = log_odds.reshape(-1, LINK_COUNT, ANSWER_COUNT), region[lattice.points], lattice.linked
    here, link = np.nonzero(np.append(own, -1)[linked] > own[:, None])
    there = linked[here, link]
    return own[here], own[there], (log_odds[here, link] + log_odds[there, -1 - link]) / 2


def traced_contacts(tracer: Network, scene: Scene, region: Index, graph: Graph, looks: int) -> Real:
    """Sums over the links through each contact: of 1, of the last answer, of all as chances, and of three cubed, which
    count only the sure ones. `region` has the flat number of each of the scene's voxels."""

    def look(number: int) -> Real:
        first, second, log_odds = _links(tracer, lattice_on(scene, number, np.random.default_rng(number)), region)
        chances = special.expit(log_odds)
        columns = np.column_stack([np.ones(len(first)), log_odds[:, -1], chances, chances[:, :3] ** 3])
        return summed(columns, graph.contacts_between(first, second), graph.pairs.shape[1])

    return np.mean(parallel_map(look, range(looks)), axis=0) / len(graph.turns)
