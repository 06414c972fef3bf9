"""Small networks: fitted by scikit-learn, and evaluated without it."""

from dataclasses import replace

import numpy as np

from frazil.data import Real
from frazil.data.scorer import Network

_WIDEST_INPUT = 3.5
_BATCH, _FEWEST_STEPS = 512, 1000
_EPOCHS = 10


def inputs(network: Network, samples: Real) -> Real:
    """Long tails are drawn in, so that a map unlike any seen before gets a moderate answer."""
    z = np.ones((len(samples), samples.shape[1] + 1), np.float32)
    z[:, :-1] = np.arcsinh((samples - network.centres) / network.scales).clip(-_WIDEST_INPUT, _WIDEST_INPUT)
    return z


def predict(network: Network, samples: Real) -> Real:
    z, units = inputs(network, samples), network.hidden.shape[1]
    return (np.maximum(z @ network.hidden, 0) @ network.output[:units] + z @ network.output[units:]).astype(float)


def scaled_to(samples: Real) -> Network:
    """A network that gives 0, with inputs scaled to these samples."""
    some = samples[:: 1 + len(samples) // 50_000]
    low, middle, high = np.quantile(some, [0.16, 0.5, 0.84], axis=0)
    centres, scales = np.array([middle, (high - low) / 2 + 0.2 * some.std(axis=0) + 1e-4], np.float32)
    width = len(centres) + 1
    return Network(centres, scales, np.zeros((width, 0), np.float32), np.zeros(width, np.float32))


def fit_network(samples: Real, targets: Real, weights: Real, decay: float, seed: int, units: int = 48) -> Network:
    """Boolean targets give a network of log odds, and others a network of their mean."""
    from sklearn.neural_network import MLPClassifier, MLPRegressor

    network, classes = scaled_to(samples), targets.dtype == bool
    z, weights = inputs(network, samples)[:, :-1].copy(), (weights / weights.mean()).astype(np.float32)
    batch = min(_BATCH, len(z))
    model = (MLPClassifier if classes else MLPRegressor)(
        hidden_layer_sizes=(units,),
        alpha=decay * batch,
        batch_size=batch,
        learning_rate_init=2e-3,
        random_state=np.random.RandomState(seed),
    )
    epochs = max(_EPOCHS, _FEWEST_STEPS * batch // len(z))
    for epoch in range(epochs):
        if epoch == epochs - 2:
            # Large batches at the end settle the weights, as a falling learning rate would.
            last = min(8 * batch, len(z))
            model.set_params(batch_size=last, alpha=decay * last)
        model.partial_fit(z, targets, sample_weight=weights, **({"classes": [False, True]} if classes else {}))
    hidden = np.vstack([model.coefs_[0], model.intercepts_[0]])
    output = np.concatenate([model.coefs_[1][:, 0], np.zeros(z.shape[1]), model.intercepts_[1]])
    return replace(network, hidden=hidden.astype(np.float32), output=output.astype(np.float32))
