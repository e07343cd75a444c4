import re
from functools import partial

import jax
import numpy as np
import optax
import pytest

import ftxlib as ftx
from ftxlib.training.soap import soap


def minimize_loss(optimizer, loss_fn, initial_weights):
    def apply_step(state, key):
        weights, optimizer_state = state
        gradients = jax.grad(loss_fn)(weights, key)
        updates, optimizer_state = optimizer.update(gradients, optimizer_state)
        return (optax.apply_updates(weights, updates), optimizer_state), None

    keys = jax.random.split(jax.random.key(0), 3000)
    return jax.lax.scan(apply_step, (initial_weights, optimizer.init(initial_weights)), keys)[0][0]


def test_soap_matches_adam_on_vectors_and_outperforms_it_on_correlated_inputs():
    rng, schedule = np.random.default_rng(0), optax.linear_schedule(0.05, 0, 3000)
    mixing = np.float32(np.linalg.qr(rng.normal(size=(8, 8)))[0] * np.logspace(0, -2, 8))
    target = {"a": rng.normal(size=(6, 8)), "b": rng.normal(size=(6, 8)), "c": np.arange(20.0, 25)}

    def compute_loss(weights, key):
        inputs = mixing @ jax.random.normal(key, (8, 4))
        residuals = [(weights[name] - target[name]) @ inputs for name in "ab"]
        return sum((residual**2).sum() for residual in [*residuals, weights["c"] - target["c"]])

    initial_weights = jax.tree.map(lambda array: np.zeros(array.shape, np.float32), target)
    with jax.default_matmul_precision("highest"):
        soap_weights = minimize_loss(soap(schedule), compute_loss, initial_weights)
        adam_weights = minimize_loss(optax.adam(schedule, b2=0.99), compute_loss, initial_weights)
    np.testing.assert_allclose(soap_weights["c"], adam_weights["c"], rtol=1e-3, equal_nan=False)
    for name in "ab":
        adam_error = np.std(adam_weights[name] - target[name])
        assert np.std(soap_weights[name] - target[name]) < adam_error / 5


def test_soap_does_not_batch_qr_factorizations():
    # Concurrent batched factorizations can deadlock the CPU thread pool.
    weights, optimizer = {name: jax.numpy.ones((6, 4)) for name in "abc"}, soap(1e-3)
    jaxpr = str(jax.make_jaxpr(optimizer.update)(weights, optimizer.init(weights)))
    assert set(re.findall(r"f32\[([\d,]+)\] = qr\[", jaxpr)) == {"4,4", "6,6"}


def test_training_passes_betas_to_soap():
    training = ftx.Training(optimizer="soap", betas=(0.5, 0.7), max_gradient_norm=1e6)
    schedule = partial(training.compute_learning_rate, step_count=3000)

    def compute_loss(weights, key):
        return ((weights["a"] - jax.random.normal(key, (3,)) - 20) ** 2).sum()

    weights = {"a": np.zeros(3, np.float32)}
    actual = minimize_loss(training.build_optimizer(3000), compute_loss, weights)
    expected = minimize_loss(optax.adam(schedule, b1=0.5, b2=0.7), compute_loss, weights)
    np.testing.assert_allclose(actual["a"], expected["a"], rtol=1e-4, equal_nan=False)
    with pytest.raises(ValueError, match="options of optimizer='soap'"):
        ftx.Training(optimizer="adam", betas=(0.5, 0.7))
