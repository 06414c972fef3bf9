"""A convolutional network that says how near in one chain neighbouring points of a map lie, and what they are of."""

from dataclasses import dataclass

import numpy as np
from scipy import special

from frazil.compute.threads import parallel_map
from frazil.data import Index, Real
from frazil.data.scorer import Network, rounds_in
from frazil.segmentation.autodiff import Value
from frazil.segmentation.graph import Graph, summed
from frazil.segmentation.lattice import LINKS, Lattice, Scene, lattice_on
from frazil.segmentation.network import inputs
from frazil.segmentation.sharing import ANSWER_COUNT, Sharing, hub_rounds, tracer_sharing

_WIDEST = 512
CHAIN_GAPS_ATOMS = (24, 96, 400)
"""A link's answers are log odds: that the backbone runs along it, that its ends are within each of these gaps along
a chain, and that they lie in one subunit."""
CHANCES = slice(1, ANSWER_COUNT)
"""The last answer only guides the learning. The tracer knows it partly by heart for the assemblies that it was taught,
so the contact network, which learns from the same ones, would trust it too much."""


def sharing_in(tracer: Network) -> dict[str, Sharing]:
    if not 2 <= (width := tracer.weights["width"].item()) <= _WIDEST:
        raise ValueError(f"A tracer cannot be {width} wide.")
    return tracer_sharing(int(width), rounds_in(tracer.weights))


def tracer_shapes(tracer: Network) -> dict[str, tuple[int, int]]:
    """What a tracer of this one's width and rounds stores."""
    return {name: shared.stored_shape for name, shared in sharing_in(tracer).items()} | {"width": (1, 1)}


def spread_weights(tracer: Network) -> dict[str, Value]:
    return {name: Value(shared.spread(tracer.weights[name])) for name, shared in sharing_in(tracer).items()}


def traced(weights: dict[str, Value], features: Real, lattice: Lattice) -> Value:
    """(points, links × answers + 1), from features that are already scaled. The last is the log odds of nucleic acid.

    The middle rounds run on the hubs alone, where they can be wider and see further. Every third looks twice as far.
    """

    def convolved(state: Value, number: int, neighbours: Index) -> Value:
        own = state.normalised()
        heard = (own @ weights[f"sent{number}"]).convolved(neighbours, weights[f"taps{number}"])
        return state + (heard.rectified() * (own @ weights[f"gate{number}"])) @ weights[f"update{number}"]

    rounds, state = rounds_in(weights), (Value(features) @ weights["input"]).rectified() @ weights["points"]
    middle = hub_rounds(rounds)
    for number in range(middle.start):
        state = convolved(state, number, lattice.neighbours)
    gathered = lattice.spokes.to_nodes(state.normalised() @ weights["spokes"])
    hubs = gathered.in_rows_of(len(weights["hubs"].array)) @ weights["hubs"]
    for number in middle:
        hubs = convolved(hubs, number, lattice.hub_neighbours[int(number % 3 == 1)])
    state += lattice.spokes.to_edges((hubs.normalised() @ weights["output_hubs"]).in_rows_of(state.array.shape[1]))
    for number in range(middle.stop, rounds):
        state = convolved(state, number, lattice.neighbours)
    return (state.normalised() @ weights["last"]).rectified() @ weights["output"] + weights["output_bias"]


@dataclass(frozen=True, eq=False)
class Tracing:
    """`links` has sums over the links through each contact: of 1, of the `CHANCES`, and of three of those cubed, which
    count only the sure ones. `nucleic` is the share of each node that seems to be nucleic acid."""

    links: Real
    nucleic: Real


def _link_sums(log_odds: Real, lattice: Lattice, own: Index, graph: Graph) -> Real:
    """Each link that leaves a region has the mean of both ends' answers."""
    log_odds, linked = log_odds.reshape(-1, len(LINKS), ANSWER_COUNT), lattice.linked
    here, link = np.nonzero(np.append(own, -1)[linked] > own[:, None])
    there = linked[here, link]
    chances = special.expit((log_odds[here, link, :-1] + log_odds[there, -1 - link, :-1]) / 2)
    columns = np.column_stack([np.ones(len(here)), chances, chances[:, :3] ** 3])
    return summed(columns, graph.contacts_between(own[here], own[there]), graph.pairs.shape[1])


def tracing_of(tracer: Network, scene: Scene, region: Index, graph: Graph, looks: int) -> Tracing:
    """`region` has the flat number of each of the scene's voxels."""

    def look(number: int) -> tuple[Real, Real]:
        lattice = lattice_on(scene, number, np.random.default_rng(number))
        own, log_odds = region[lattice.points], traced(weights, inputs(tracer, lattice.features), lattice)
        points = np.column_stack([special.expit(log_odds.array[:, -1]), np.ones(len(own))])
        return _link_sums(log_odds.array[:, :-1], lattice, own, graph), summed(points, own // order, len(graph))

    order, weights = len(graph.turns), spread_weights(tracer)
    links, points = (np.mean(part, axis=0) for part in zip(*parallel_map(look, range(looks)), strict=True))
    return Tracing((links / order).astype(np.float32), points[:, 0] / (points[:, 1] + 1e-9))
