# ---
# jupyter:
#   jupytext:
#     text_representation:
#       extension: .py
#       format_name: percent
#   kernelspec:
#     display_name: Python 3
#     language: python
#     name: python3
# ---

# %% [markdown]
# # 12. Dispersive waves and equivariance
#
# Two waves collide, and both come out unchanged. In a uniform train of waves, one wave grows to
# three times the amplitude of the rest, and vanishes again. Can a network learn dynamics as
# delicate as these?
#
# In [the last chapter](11_shocks), steepening ended in a shock. Here *dispersion* stops it: short
# waves travel at other speeds than long ones, so a steep front comes apart. Nothing is damped, the
# model's errors included, so each step must be very accurate. We use [the autoregressive
# model](07b_autoregressive) with its unrolled loss, on 64 frames of 128 points in a periodic domain
# of length 40. The new method of this chapter is *equivariance*: we build a symmetry of the
# equation into the network's layers, so that it need not be learned.
#
# The chapter runs in about two minutes from stored weights. Training all its models again takes
# forty minutes. The text describes the default parameters.

# %% tags=["parameters"]
fastest = 6.0  # highest speed of a KdV soliton
noise = 0.05  # RMS perturbation of the plane wave from which rogue waves grow
effort = 1.0  # multiplier on the training steps of every model
seed = 0  # random seed of the training runs
cases = 128  # number of test cases; the rogue waves take twice as many
baselines = True  # False skips the comparison at equal training time
retrain = False  # True ignores all stored results
quick = False  # True runs everything at a tiny size

# %%
from functools import partial

import jax.numpy as jnp
import numpy as np
import optax
from flax import nnx

import ftxlib as ftx
from ftxlib import metrics, plots

plots.use_style()

# %% tags=["hide-input"]
import matplotlib.pyplot as plt

from ftxlib.notebook import (
    has_default_parameters,
    headline,
    plot_diagram,
    report_divergence,
    say,
    score_table,
    table,
)

standard_run = has_default_parameters("12_waves", globals())
has_default_recipes = has_default_parameters("12_waves", globals(), ignore=["cases"])


def plot_predictions(truth, predictions):
    """Plot the truth, the prediction and the error in one row per label; moduli if complex."""
    row_count, is_complex = len(predictions), np.iscomplexobj(truth)
    figure, grid = plt.subplots(
        row_count, 3, figsize=(8, 0.5 + 2.1 * row_count), sharex=True, sharey=True, squeeze=False
    )
    limits = 0, float(abs(truth).max())
    for axes, (label, prediction) in zip(grid, predictions.items(), strict=True):
        error, title = prediction - truth, f"error, rel. L2 {metrics.rel_l2(prediction, truth):.1%}"
        plots.field(axes[0], abs(truth) if is_complex else truth, "truth", limits)
        mesh = plots.field(axes[1], abs(prediction) if is_complex else prediction, label, limits)
        figure.colorbar(mesh, label="|u|" if is_complex else "u")
        if is_complex:
            mesh = plots.field(axes[2], abs(error), title, (0, float(abs(error).max())))
        else:
            mesh = plots.field(axes[2], error, title)
        figure.colorbar(mesh, label="|error|" if is_complex else "error")
        for ax in axes:
            ax.label_outer()
    return grid


def tabulate_errors(predictions, truth):
    """Display statistics of each prediction's rel. L2, and return that of each case by label."""
    errors = {label: metrics.rel_l2(u, truth) for label, u in predictions.items()}
    rows = [
        [
            label,
            f"{error.mean(skipna=False):.2%}",
            f"{error.median(skipna=False):.2%}",
            f"{error.max(skipna=False):.0%}",
            int(predictions[label].diverged.sum()),
        ]
        for label, error in errors.items()
    ]
    table([f"rel. L2 on {len(truth)} test cases", "mean", "median", "worst", "diverged"], rows)
    return errors


# %% tags=["remove-cell", "quick"]
if quick:
    cases, baselines = 2, False

# %% [markdown]
# ## The Korteweg-de Vries equation
#
# Long waves in a shallow canal obey the Korteweg-de Vries (KdV) equation,
#
# $$ u_t + 6\,u\,u_x + u_{xxx} = 0. $$
#
# The nonlinearity is that of Burgers' equation, and steepens a wave. [The
# symbol](03_spectral_solver) is $ik^3$. It is imaginary, so it rotates the phase of each mode and
# damps none. A mode evolves as $e^{ikx + ik^3 t} = e^{ik(x + k^2 t)}$, so its *phase velocity* is
# $-k^2$. Steepening and dispersion balance exactly in a *soliton* (Zabusky and Kruskal, 1965),
# which can have any speed $c$:
#
# $$ u = \tfrac c2\,\operatorname{sech}^2\!\big(\tfrac{\sqrt c}{2}(x - ct)\big). $$
#
# The faster it goes, the taller and narrower it is. Each initial condition is the sum of two or
# three solitons at random positions. We solve with the spectral method on 256 points, and keep
# every other point. That barely resolves the tallest collisions, on which the gated backbone is
# more accurate than [the spectral one](08b_benchmarks), so we select it. As in the last chapter, we
# predict both with the model's residual diffusion and without it.

# %%
soap_training = partial(ftx.Training, optimizer="soap", learning_rate=4e-3, decay=2, seed=seed)
no_diffusion = ftx.Sampler(steps=0)
samplers = {"autoregressive model": None, "the same, no diffusion": no_diffusion}

kdv = ftx.problems.kdv(speeds=(1, fastest))
recipe = ftx.Recipe(
    model=ftx.SteppingWDNO(backbone="gated"),
    problem=kdv,
    cases=4096,
    training=soap_training(steps=round(effort * 30000)),
)
kdv_model = ftx.cached_model("wdno-kdv", recipe, retrain=retrain, quick=quick)
kdv_test = kdv.generate(cases, seed=2)
kdv_predictions = {
    name: kdv_model.predict(kdv_test, sampler=sampler, check=False).u
    for name, sampler in samplers.items()
}

# %% tags=["remove-input"]
kdv_errors = tabulate_errors(kdv_predictions, kdv_test.u)
assert not standard_run or all(e.mean(skipna=False) < 0.03 for e in kdv_errors.values())

# %% [markdown]
# The accuracy comes from the convolutional network: the noise that diffusion adds at each step
# raises the mean and the median error, although the worst case is better with it. So the
# experiments on single cases below use the network alone. In the first, a fast soliton overtakes a
# slow one.

# %%
collision = kdv.solve([kdv.soliton(5.5, 6) + kdv.soliton(1.5, 14)]).u[0]
predicted_collision = kdv_model.predict(u0=collision[0], sampler=no_diffusion).u

# %% tags=["hide-input", "cover"]
truth_axes = plot_predictions(collision, {"autoregressive model": predicted_collision})[0, 0]
for soliton_speed, position in [(5.5, 6), (1.5, 14)]:
    truth_axes.plot(position + soliton_speed * collision.time, collision.time, "w:", lw=0.9)
plt.show()

# %% [markdown]
# > **Figure 1.** A collision of two solitons. Alone, each would have followed its dotted line.
#
# Both come out with their old shapes, and the only trace of the collision is a displacement, called
# the *phase shift*. Theory predicts it. With $b = \sqrt c / 2$ for each soliton, the fast one gains
# the distance $\ln\frac{b_1 + b_2}{b_1 - b_2} \big/ b_1$. That theory, the *inverse scattering
# transform*, is once more a change of basis: a nonlinear one, in which solitons do not interact at
# all. The network knows nothing of it, so the phase shift is a sharp test.

# %%
b_fast, b_slow = np.sqrt([5.5, 1.5]) / 2
print(f"theory: {np.log((b_fast + b_slow) / (b_fast - b_slow)) / b_fast:.2f}")
for name, u in {"solver": collision, "autoregressive model": predicted_collision}.items():
    peak_position = ftx.resample(u[-1], x=8192).idxmax(skipna=False)
    print(f"{name}: {peak_position - (6 + 5.5 * kdv.end_time):.2f}")

# %% [markdown]
# ### Conserved quantities
#
# Solitons survive because the equation conserves infinitely many quantities. The first three are
# the spatial means of $u$, of $u^2$ and of $u^3 - u_x^2/2$. To see the first, write the equation as
# $u_t + (3u^2 + u_{xx})_x = 0$: on a periodic domain, a derivative in $x$ has zero mean. For the
# second, multiply by $2u$, which gives $(u^2)_t + (4u^3 + 2u\,u_{xx} - u_x^2)_x = 0$. The *drift*
# of a conserved quantity, its change since the first frame, is a test that needs no reference
# solution, so it applies to any prediction.


# %%
def differentiate_x(u):
    k = 2 * np.pi * np.fft.rfftfreq(u.sizes["x"], kdv.length / u.sizes["x"])
    return np.fft.irfft(1j * k * np.fft.rfft(u))


def compute_relative_drift(u, density):
    return abs(metrics.drift(u, density) / density(u[:, 0]).mean("x"))


densities = {
    "$u$": lambda u: u,
    "$u^2$": lambda u: u**2,
    "$u^3 - u_x^2/2$": lambda u: u**3 - differentiate_x(u) ** 2 / 2,
}
model_drifts, solver_drifts = (
    {name: compute_relative_drift(u, density) for name, density in densities.items()}
    for u in (kdv_predictions["autoregressive model"], kdv_test.u)
)

# %% tags=["hide-input"]
figure, (left, right) = plt.subplots(1, 2)
for index, label in enumerate(densities):
    for drifts, style in [(model_drifts, {"label": label}), (solver_drifts, {"ls": ":"})]:
        median_drift = drifts[label].median("sample", skipna=False)
        left.semilogy(kdv_test.time[1:], median_drift[1:], f"C{index}", **style)
left.set(xlabel="time", ylabel="median relative drift")
left.legend(ncols=3, loc="lower center", bbox_to_anchor=(0.5, 1))
largest_drift = model_drifts["$u^2$"].max("time", skipna=False)
right.semilogy(100 * largest_drift, 100 * kdv_errors["autoregressive model"], "C1.")
right.set(xlabel="largest drift of $u^2$ (%)", ylabel="rel. L2 (%)")
plots.plain_ticks(right)
plt.show()

# %% [markdown]
# > **Figure 2.** The conserved quantities drift far more in the autoregressive model (solid, with
# > diffusion) than in the solver (dotted). Right: each test case's error against its drift.
#
# A large drift proves that a prediction is wrong, and the worst cases are among those that drift
# most. The converse fails: a soliton of the right shape in the wrong position conserves everything.
#
# ### Generalisation to a dispersive shock
#
# The training data has only solitons, so a broad hump is an out-of-distribution input. Its front
# steepens as in Burgers' equation. But where viscosity would make a shock, dispersion makes a train
# of oscillations, a *dispersive shock*, which then separates into solitons.

# %%
hump = kdv.solve([np.exp(-((kdv.distance(12) / 5) ** 2))]).u[0]
predicted_hump = kdv_model.predict(u0=hump[0], sampler=no_diffusion, check=False).u

# %% tags=["hide-input"]
plot_predictions(hump, {"autoregressive model": predicted_hump})
plt.show()
report_divergence({"autoregressive model": predicted_hump.diverged})

# %% [markdown]
# > **Figure 3.** A dispersive shock, from a network that has seen only solitons.
#
# The error is about the mean error on the test cases. A step sees only its receptive field, and
# within that range a hump resembles the flank of some soliton. So a local network can handle a
# state that is new as a whole but familiar in each part. That is less than having learned the
# equation: [on advection](11_shocks.ipynb#exercises), the same architecture loses its accuracy at
# amplitudes outside its training range.
#
# ## The nonlinear Schrödinger equation
#
# A train of waves, on deep water or in an optical fibre, is a fast oscillation whose amplitude and
# phase vary slowly. These are the modulus and the argument of its complex *envelope* $u$, which
# obeys the nonlinear Schrödinger (NLS) equation,
#
# $$ i\,u_t + \tfrac12 u_{xx} + |u|^2 u = 0. $$
#
# The symbol is $-ik^2/2$. The nonlinearity advances the phase faster where the *intensity* $|u|^2$
# is high, which acts as a lens and focuses the wave. Its solitons start as
# $a\operatorname{sech}(ax)\,e^{ivx}$, with any amplitude $a$ and any velocity $v$. Each of our
# initial conditions has two.
#
# ### Phase equivariance
#
# The equation has a symmetry: if $u$ solves it, so does $e^{i\theta} u$ for any constant $\theta$,
# because $|u|$ is unchanged and every term gains the same factor. An ordinary network reads the
# real and imaginary parts as two unrelated channels, and must learn each collision again at every
# phase. *Data augmentation* by random rotations teaches it the symmetry, but only approximately.
# It is better to make the step $M$ *equivariant* for all values of its weights:
#
# $$ M(e^{i\theta} u) = e^{i\theta} M(u). $$
#
# We already rely on one such property, since a convolution is equivariant to translations. To get
# this one, we keep the hidden features $z$ complex, and use only operations under which the factor
# $e^{i\theta}$ passes through:
#
# 1. A *linear* map has $W(e^{i\theta} z) = e^{i\theta}\,W z$. So convolutions are allowed, but a
#    bias is not, because it does not rotate with the input.
# 2. A modulus is *invariant*: $|e^{i\theta} z| = |z|$. So is any function of moduli, and that
#    function may have biases and any activation.
# 3. An invariant factor times an equivariant feature is equivariant. This is how we get a
#    nonlinearity, and $|u|^2 u$ itself has this form.
#
# Sums and compositions of equivariant maps are equivariant too. A residual block that follows these
# rules is
#
# $$ z \;\leftarrow\; z + W_3 * \big(g \cdot (W_2 * z)\big), \qquad
#    g = A \ln\!\big(1 + |W_1 * z|^2\big) + b. $$
#
# Each $W *$ is a convolution without bias, and the modulus, the logarithm and the product act
# elementwise. The matrix $A$ mixes the channels, and with the vector $b$ it gives a *gain* $g$ for
# each channel and point. If we replace $z$ by $e^{i\theta} z$, then $g$ is unchanged, and both
# terms of the sum gain the factor $e^{i\theta}$, as required. The gain is complex, so that it can
# rotate the phase by an amount that depends on the intensity, as the equation does. The logarithm
# keeps it from growing quickly at high peaks.

# %% tags=["hide-input"]
plot_diagram(
    {
        "input": (0, 1, "features\n$z$", "data"),
        "gate": (1, 0, "convolution\n$W_1$, no bias", "learned"),
        "modulus": (2.2, 0, "$\\ln(1 + |\\cdot|^2)$\ninvariant", "fixed"),
        "gain": (3.4, 0, "gain $g$\n$A$, bias $b$", "learned"),
        "value": (1.6, 1, "convolution\n$W_2$, no bias", "learned"),
        "product": (3.4, 1, "$\\times$", "fixed"),
        "mix": (4.4, 1, "convolution\n$W_3$, no bias", "learned"),
        "sum": (5.3, 1, "$+$", "fixed"),
        "output": (6, 1, "new $z$", "data"),
    },
    [
        ["input", (0, 0), "gate", "modulus", "gain", "product"],
        ["input", "value", "product", "mix", "sum", "output"],
        ["input", (0, 1.7), (5.3, 1.7), "sum"],
    ],
)
plt.show()

# %% [markdown]
# > **Figure 4.** The phase-equivariant block. The modulus removes the phase from the upper branch,
# > so a rotation of the input passes along the other two paths unchanged. Blue boxes have weights.
#
# In code, a convolution is a linear layer applied to each point together with its two neighbours.
# We keep all weights real, so that any optimiser applies. The first layer reads both $u$ and $iu$,
# and real weights on those two amount to a complex weight on $u$. Likewise, the layer `gain`
# outputs the real and imaginary parts of $g$ as separate channels. The layers `gate`, `value` and
# `output` are $W_1$, $W_2$ and $W_3$. The argument `use_bias` exists only so that we can break rule
# 1 on purpose.


# %%
class Convolution(nnx.Module):
    """A periodic convolution over three points, for arrays of shape (case, x, channel)."""

    def __init__(self, input_count, output_count, use_bias, rngs):
        options = {"use_bias": use_bias, "bias_init": nnx.initializers.normal(0.1)}
        self.linear = nnx.Linear(3 * input_count, output_count, rngs=rngs, **options)

    def __call__(self, z):
        return self.linear(jnp.concatenate([jnp.roll(z, shift, 1) for shift in (-1, 0, 1)], -1))


class EquivariantBlock(nnx.Module):
    def __init__(self, width, use_bias, rngs):
        self.gate = Convolution(width, width, use_bias, rngs)
        self.value = Convolution(width, width, use_bias, rngs)
        self.output = Convolution(width, width, use_bias, rngs)
        self.gain = nnx.Linear(width, 2 * width, rngs=rngs)

    def __call__(self, z):
        gate = self.gate(z)
        log_intensity = jnp.log1p(gate.real**2 + gate.imag**2)
        gain_real, gain_imag = jnp.split(self.gain(log_intensity), 2, axis=-1)
        return z + self.output((gain_real + 1j * gain_imag) * self.value(z))


class EquivariantStep(nnx.Module):
    """One time step of a complex field of shape (case, x)."""

    def __init__(self, width, *, use_bias=False, rngs):
        self.lift = Convolution(2, width, use_bias, rngs)
        self.block = EquivariantBlock(width, use_bias, rngs)
        self.project = Convolution(width, 1, use_bias, rngs)

    def __call__(self, u):
        z = self.lift(jnp.stack([u, 1j * u], axis=-1))
        return u + self.project(self.block(z))[..., 0]


# %% [markdown]
# The claim holds for any weights, so we can test it before training. We rotate a random field by
# one radian, before the step and after it, and compare.


# %%
def measure_equivariance_error(step, u):
    """Return the relative norm of step(rotated u) - rotated step(u)."""
    rotation = np.exp(1j)
    expected = rotation * np.asarray(step(u))
    return np.linalg.norm(np.asarray(step(rotation * u)) - expected) / np.linalg.norm(expected)


rng = np.random.default_rng(0)
random_field = rng.normal(size=(4, 128)) + 1j * rng.normal(size=(4, 128))
equivariance_errors = {}
for use_bias in (False, True):
    network = EquivariantStep(8, use_bias=use_bias, rngs=nnx.Rngs(0))
    equivariance_errors[use_bias] = measure_equivariance_error(network, random_field)
    print(f"use_bias={use_bias}: equivariance error {equivariance_errors[use_bias]:.4f}")

# %% tags=["remove-cell"]
assert equivariance_errors[False] < 1e-5
assert equivariance_errors[True] > 1e-2

# %% [markdown]
# Without biases the error is round-off, and with them the symmetry is lost. Exercise 3 trains this
# network.
#
# ### The library's equivariant model
#
# Where the data declares a phase symmetry, as `ftx.problems.nls` does, `SteppingWDNO` follows the
# same rules. Its gated backbone then consists of such blocks. In the default [spectral
# backbone](08b_benchmarks), Fourier multipliers take the place of the convolutions, and each
# product is $a\,(|b|^2 + c)$, for two mixtures $a$ and $b$ of the channels and a real bias $c$.
# That is the form of the equation's own nonlinearity. We apply the same test to a whole rollout of
# the trained network, for a collision of two solitons.

# %%
nls = ftx.problems.nls()
recipe = ftx.Recipe(
    model=ftx.SteppingWDNO(),
    problem=nls,
    cases=8192,
    training=soap_training(steps=round(effort * 10000)),
)
nls_model = ftx.cached_model("wdno-nls", recipe, retrain=retrain, quick=quick)


def roll_out_nls(u0):
    return nls_model.predict(u0=u0, sampler=no_diffusion, check=False).u


def build_nls_soliton(amplitude, velocity, centre):
    distance = nls.distance(centre)
    return amplitude * np.exp(1j * velocity * distance) / np.cosh(amplitude * distance)


nls_collision = nls.solve([build_nls_soliton(1.2, 1.4, 16) + build_nls_soliton(1, -1.4, 24)]).u[0]
rollout_equivariance_error = measure_equivariance_error(roll_out_nls, nls_collision[0].values)
print(f"equivariance error after 63 steps: {rollout_equivariance_error:.4f}")

# %% tags=["hide-input"]
plot_predictions(nls_collision, {"autoregressive model": roll_out_nls(nls_collision[0])})
plt.show()
assert rollout_equivariance_error < 1e-4

# %% [markdown]
# > **Figure 5.** Two NLS solitons pass through each other. The error map includes the phase.
#
# A test set must be independent of every design decision. The library's check for divergence was
# tuned on an NLS case of our usual test seed, 2, so we score this model on another seed.

# %%
nls_test = nls.generate(cases, seed=20270109)
nls_predictions = {
    name: nls_model.predict(nls_test, sampler=sampler, check=False).u
    for name, sampler in samplers.items()
}

# %% tags=["remove-input"]
nls_errors = tabulate_errors(nls_predictions, nls_test.u)
say(f"The model trained for {nls_model.run.seconds / 60:.0f} minutes on one core.")
sampled_errors = nls_errors["autoregressive model"]
has_diverged = nls_predictions["autoregressive model"].diverged.values
if standard_run:
    assert has_diverged.sum() <= cases / 100
    assert sampled_errors[~has_diverged].mean(skipna=False) < 0.03
    assert sampled_errors.mean(skipna=False) < 0.08

# %% [markdown]
# ### Where it fails: unresolved peaks
#
# The mean is many times the median, so a few cases make most of it. In those, the two solitons
# start on top of each other and in phase, and the nonlinearity focuses them into a spike. A peak of
# height $a$ has a width of about $1/a$, and our points are 0.31 apart. So beyond $a \approx 3$ a
# frame no longer holds the whole state, which is the assumption of every autoregressive model.
#
# In rare cases a rollout also diverges, as an unstable solver would. By default `predict` then
# raises an error; with `check=False` it returns the rollout, and marks it as `diverged`.

# %% tags=["hide-input"]
figure, ax = plt.subplots(figsize=(8, 2.6))
ax.semilogy(abs(nls_test.u).max(("time", "x")), 100 * sampled_errors, ".")
ax.set(xlabel="highest |u| of the truth", ylabel="rel. L2 (%)")
plots.plain_ticks(ax)
plt.show()

worst_index = int(sampled_errors.argmax("sample", skipna=False))
worst_prediction = nls_predictions["autoregressive model"][worst_index]
plot_predictions(nls_test.u[worst_index], {"model, worst test case": worst_prediction})
plt.show()

# %% [markdown]
# > **Figure 6.** Top: each test case's error against its highest peak. Bottom: the worst test case,
# > whose peaks recur with the wrong period.
#
# Such cases need a finer grid. One of them can dominate a mean over 128, so read the mean in the
# table as a rough figure.
#
# ## Architectures at equal training time
#
# We repeat [the last chapter's comparison](11_shocks.ipynb#architectures-at-equal-training-time) on
# both equations, again with the gated backbone. Here the FNO and the WNO are both autoregressive.

# %% tags=["hide-input"]
gated = partial(ftx.SteppingWDNO, backbone="gated")
autoregressive_wno = ftx.WNO(frames="steps", width=16, levels=2)
timed_runs = {  # by problem: the training cases, and each model's settings and training steps
    ("KdV", kdv, 4096): {
        "wdno": (gated(), 11000),
        "raw": (gated(wavelet="raw"), 11000),
        "fno": (ftx.FNO(frames="steps"), 7500),
        "wno": (autoregressive_wno, 10500),
    },
    ("NLS", nls, 8192): {
        "wdno": (gated(width=24), 7200),
        "raw": (gated(width=24, wavelet="raw"), 7200),
        "fno": (ftx.FNO(frames="steps", modes=32), 4200),
        "wno": (autoregressive_wno, 10000),
    },
}
labels = {"wdno": "autoregressive model, gated", "raw": "the same, raw samples"}
score_table(
    {
        f"{task}: {labels.get(key, key.upper())}": ftx.cached_scores(
            f"{key}-{task.lower()}-timed",
            ftx.Recipe(
                model=settings,
                problem=problem,
                cases=case_count,
                training=soap_training(steps=round(effort * step_count)),
            ),
            seed=2,
            retrain=retrain,
        )
        for (task, problem, case_count), runs in timed_runs.items()
        for key, (settings, step_count) in runs.items()
        if baselines
    }
)

# %% [markdown]
# > **Table.** These scores are stored, from one training seed each and 128 test cases of seed 2,
# > and `retrain=True` computes them again. The step counts were matched in time on one processor.
# > The seconds are from another, on which the autoregressive model takes longer than the operators.
#
# On both equations the autoregressive model has the smallest rel. L2 by a wide margin, and it makes
# little difference whether it works on wavelets or on raw samples. But the table compares these
# settings, and does not rank the architectures. The FNO's layers keep only 16 of the 65 modes for
# KdV, and 32 for NLS, and so drop short waves that a narrow soliton needs. And on NLS only the
# autoregressive model is equivariant, whereas the operators rely on data augmentation.
#
# ## Rogue waves
#
# A uniform wave train, $u = e^{it}$, solves the NLS equation, but it is unstable. A perturbation of
# wavenumber $k < 2$ grows at the rate $k\sqrt{1 - k^2/4}$, which is the *modulational instability*
# (exercise 1). Its purest outcome is Peregrine's *breather* (1983),
#
# $$ u = \Big(1 - \frac{4\,(1 + 2it)}{1 + 4x^2 + 4t^2}\Big)\,e^{it}, $$
#
# which rises once, at $x = t = 0$, to three times the amplitude of the uniform train. (Still water,
# $u = 0$, is stable.) We train a model on the uniform train with 5% of noise, and then give its
# network, without diffusion, the breather, which is not in the training data.

# %%
rogue_waves = ftx.problems.rogue_waves(noise=noise)
recipe = ftx.Recipe(
    model=ftx.SteppingWDNO(width=24),
    problem=rogue_waves,
    cases=2048,
    training=soap_training(steps=round(effort * 4000)),
)
rogue_model = ftx.cached_model("wdno-rogue-waves", recipe, retrain=retrain, quick=quick)


def evaluate_peregrine(x, t):
    return (1 - 4 * (1 + 2j * t) / (1 + 4 * x**2 + 4 * t**2)) * np.exp(1j * t)


peak_time = rogue_waves.times[16]
breather = rogue_waves.solve([evaluate_peregrine(rogue_waves.distance(20), -peak_time)]).u[0]
predicted_breather = rogue_model.predict(u0=breather[0], sampler=no_diffusion, check=False).u

# %% [markdown]
# For the design of a ship, where the next rogue wave will rise matters less than how often one
# does. So we also test a statistic. We find the intensity that the solver exceeds at one point in a
# thousand, and measure the network's *exceedance probability*: the fraction of its points, over all
# frames and cases, that lie above that threshold.

# %%
rogue_test = rogue_waves.generate(2 * cases, seed=2)
rogue_prediction = rogue_model.predict(rogue_test, sampler=no_diffusion).u
intensities = {
    "solver": abs(rogue_test.u.values) ** 2,
    "autoregressive model, no diffusion": abs(rogue_prediction.values) ** 2,
}
threshold = np.quantile(intensities["solver"], 0.999)
exceedance = {name: (values > threshold).mean((1, 2)) for name, values in intensities.items()}

# %% tags=["hide-input", "nbval-ignore-output"]
exact_breather = evaluate_peregrine(breather.x - 20, breather.time - peak_time).transpose(
    "time", "x"
)
figure, (left, middle, right) = plt.subplots(1, 3, figsize=(8, 3))
left.plot(breather.x, abs(exact_breather[16]), **plots.TRUTH_LINE_STYLE)
left.plot(breather.x, abs(predicted_breather[16]))
left.set(title="breather at its peak", xlabel="x", ylabel="|u|", xlim=(14, 26))
mesh = plots.field(middle, abs(rogue_prediction[0]), "rollout from noise", limit=(0, 3))
figure.colorbar(mesh, label="|u|")
levels = np.linspace(0, 14, 57)
for (label, values), style in zip(intensities.items(), [plots.TRUTH_LINE_STYLE, {}], strict=True):
    probabilities = [(values > level).mean() for level in levels]
    right.semilogy(levels, probabilities, label="truth" if style else label, **style)
right.axvline(threshold, color="k", ls=":", lw=1, label="threshold")
right.set(xlabel="intensity $|u|^2$", ylabel="exceedance probability", ylim=(1e-7, 1))
figure.legend(*right.get_legend_handles_labels(), loc="outside lower center", ncols=3)
plt.show()
per_thousand = {label: 1000 * fractions for label, fractions in exceedance.items()}
table(
    [
        f"{2 * cases} test cases",
        f"intensities over {threshold:.1f}, per 1,000",
        "highest intensity",
    ],
    [
        [
            label,
            f"{rates.mean():.2f} ± {rates.std(ddof=1) / len(rates) ** 0.5:.2f}",
            f"{intensities[label].max():.1f}",
        ]
        for label, rates in per_thousand.items()
    ],
)
report_divergence({"breather": predicted_breather.diverged})
# The formula is for an unbounded domain, and the solver's is periodic.
assert metrics.rel_l2(breather[:33], exact_breather[:33]) < 0.02
model_rate = per_thousand["autoregressive model, no diffusion"].mean()
assert not has_default_recipes or abs(model_rate - per_thousand["solver"].mean()) < 0.5
assert not standard_run or 1 / 1.2 < model_rate < 1.2

# %% [markdown]
# > **Figure 7 and table.** Peregrine's breather, a rollout from a noisy wave train, and the tail of
# > the intensity's distribution. The table gives the standard error over the cases.
#
# The network's exceedance probability is within the sampling error of the solver's, and it follows
# the tail down to probabilities a hundred times smaller, beyond which there are only a few events
# to count. Both start from the same initial conditions, so their sampling errors are correlated.
# The statistic needs no diffusion model, since all the randomness is in the initial conditions. The
# breather is accurate too, probably for the same reason as the dispersive shock: the high peaks in
# the training data locally resemble it.

# %% tags=["remove-cell", "nbval-ignore-output"]
for task, (sampled, deterministic) in {
    "KdV solitons": kdv_errors.values(),
    "Schrödinger solitons": nls_errors.values(),
}.items():
    headline(
        f"{task}, autoregressive model",
        "rel. L2",
        f"{sampled.mean(skipna=False):.2%} (median {sampled.median(skipna=False):.2%}; "
        f"mean {deterministic.mean(skipna=False):.2%} without diffusion)",
    )
headline(
    "Rogue waves, autoregressive model without diffusion",
    "probability of exceeding the solver's 99.9th percentile",
    f"{model_rate:.2f} in 1,000",
)

# %% [markdown]
# ## Summary
#
# - With an imaginary symbol nothing damps an error, so each step must be far more accurate than the
#   whole rollout needs to be.
# - Convolutions without bias, and gains that depend only on moduli, make a network equivariant to
#   phase rotations for any weights.
# - A local network can follow new states that locally resemble its training data, such as a
#   dispersive shock and a breather. These results come from the autoregressive network, and not
#   from diffusion.
# - Conserved quantities can show that a prediction is wrong without a reference solution.
# - Look at the worst cases as well as the mean. They show where the grid is too coarse.
#
# ## Exercises
#
# **1.** Derive the growth rate of the modulational instability, and check it with the solver for
# the ninth mode of the domain.
#
# :::{dropdown} Solution
# Put $u = (1 + a + ib)\,e^{it}$ with small real $a$ and $b$, and keep the linear terms, so that
# $|u|^2 u \approx (1 + 3a + ib)\,e^{it}$. The real and imaginary parts give
# $b_t = \tfrac12 a_{xx} + 2a$ and $a_t = -\tfrac12 b_{xx}$. For a mode of wavenumber $k$ these
# combine to $a_{tt} = \tfrac12 k^2\,(2 - \tfrac12 k^2)\,a$, so $a$ grows at the rate
# $k\sqrt{1 - k^2/4}$ if $k < 2$.
# :::

# %% mystnb={"code_prompt_show": "Show the solution's code"} tags=["hide-cell"]
k = 9 * 2 * np.pi / rogue_waves.length
perturbed = rogue_waves.solve([1 + 1e-3 * np.cos(k * rogue_waves.grid.x) + 0j]).u[0]
size = abs(perturbed).std("x")
growth_rate = np.log(size[26] / size[16]) / (size.time[26] - size.time[16])
print(f"measured {growth_rate:.2f}, theory {k * np.sqrt(1 - k**2 / 4):.2f}")

# %% [markdown]
# **2.** Which of these activations are phase-equivariant: a ReLU of the real and imaginary parts
# separately, $z^2$, $z \tanh|z|$, and $z_j^2\,\bar z_{j+1}$ for neighbouring points? Decide, and
# then test them.
#
# :::{dropdown} Solution
# The ReLU is not: it maps 1 to 1 but $-1$ to 0. A product of $p$ features and $q$ conjugates gains
# the factor $e^{i(p - q)\theta}$, so it is equivariant exactly if $p - q = 1$. That excludes $z^2$
# and admits $z_j^2\,\bar z_{j+1}$. And $z \tanh|z|$ follows rule 3. No product of two factors is
# equivariant, so the cubic term of the NLS equation is the simplest polynomial nonlinearity with
# this symmetry.
# :::

# %% mystnb={"code_prompt_show": "Show the solution's code"} tags=["hide-cell"]
activations = {
    "ReLU": lambda z: np.maximum(z.real, 0) + 1j * np.maximum(z.imag, 0),
    "square": lambda z: z**2,
    "tanh gain": lambda z: z * np.tanh(abs(z)),
    "cubic": lambda z: z**2 * np.roll(z, -1, axis=1).conj(),
}
for name, activation in activations.items():
    print(f"{name}: equivariance error {measure_equivariance_error(activation, random_field):.2f}")

# %% [markdown]
# **3.** Without dispersion, the NLS equation is $u_t = i\,|u|^2 u$. Find its exact step for
# $\Delta t = 0.3$, and train an `EquivariantStep` on it with *real* inputs only. How accurate is
# the network if we multiply an input by $i$? And if each point gets its own random phase?
#
# :::{dropdown} Solution
# Since $(|u|^2)_t = 2\operatorname{Re}(\bar u\,u_t) = 0$, the modulus is constant, so the step is
# $u\,e^{i|u|^2 \Delta t}$. We minimise the mean of $|M(u) - u\,e^{i|u|^2 \Delta t}|^2$ over the
# weights of the network $M$. The network never sees an imaginary input, but by equivariance its
# error there is exactly that on the real one. Independent phases are not a symmetry of the network,
# because its convolutions mix neighbouring points. That this step ignores the neighbours must be
# learned from data, so there the error is larger.
# :::


# %% mystnb={"code_prompt_show": "Show the solution's code"} tags=["hide-cell"]
def advance_phase(u):
    return u * np.exp(0.3j * abs(u) ** 2)


def compute_loss(network, inputs, targets):
    error = network(inputs) - targets
    return (error.real**2 + error.imag**2).mean()


@nnx.jit
def train_step(network, optimizer, inputs, targets):
    loss, gradients = nnx.value_and_grad(compute_loss)(network, inputs, targets)
    optimizer.update(network, gradients)
    return loss


network, step_count = EquivariantStep(8, rngs=nnx.Rngs(0)), 300
schedule = optax.cosine_decay_schedule(2e-2, step_count)
optimizer = nnx.Optimizer(network, optax.adam(schedule), wrt=nnx.Param)
for _ in range(step_count):
    real_inputs = rng.uniform(-1.5, 1.5, (4, 128)) + 0j
    train_step(network, optimizer, real_inputs, advance_phase(real_inputs))

random_phases = np.exp(2j * np.pi * rng.uniform(size=real_inputs.shape))
step_errors = {}
for name, factor in {"real": 1, "imaginary": 1j, "random-phase": random_phases}.items():
    u = factor * real_inputs
    step_errors[name] = np.linalg.norm(network(u) - advance_phase(u)) / np.linalg.norm(u)
    print(f"{name} inputs: rel. L2 {step_errors[name]:.0%}")

# %% tags=["remove-cell"]
assert step_errors["real"] < 0.05
assert abs(step_errors["imaginary"] - step_errors["real"]) < 1e-5
assert step_errors["random-phase"] > step_errors["real"]

# %% [markdown]
# **4.** Suppose that each step changes the height of a KdV soliton by the same small amount. How
# does the error of the rollout grow with time? Check on a rollout four times as long as those in
# training.
#
# :::{dropdown} Solution
# The error in the height grows as $t$. The speed is twice the height, so the error in the position
# is the integral of that, and grows as $t^2$. While the displacement is smaller than the soliton's
# width, the rel. L2 is proportional to it. Once this term dominates, doubling the time multiplies
# the error by about four, where independent errors that simply added up would give $\sqrt 2$.
# :::

# %% mystnb={"code_prompt_show": "Show the solution's code"} tags=["hide-cell"]
soliton = kdv.soliton(4, 10)[::2]
long_rollout = kdv_model.predict(u0=soliton, frames=253, sampler=no_diffusion, check=False).u
rollout_errors = {}
for frame in (63, 126, 252):
    exact_soliton = kdv.soliton(4, 10 + 4 * float(long_rollout.time[frame]))[::2]
    rollout_errors[frame] = metrics.rel_l2(long_rollout[frame], exact_soliton)
    print(f"t = {long_rollout.time[frame]:.0f}: rel. L2 {rollout_errors[frame]:.1%}")

# %% tags=["remove-cell"]
assert not has_default_recipes or rollout_errors[63] < np.minimum(0.05, rollout_errors[252] / 4)

# %% [markdown]
# ## Further reading
#
# A symmetry can be built into the network, as here, or taught by data augmentation. Brandstetter et
# al. (2022) derive all the augmentations that an equation's Lie point symmetries allow, and find
# that they cut the number of training cases tenfold. Augmentation needs no special layers, so it
# also applies to [DeepONet, transformer operators and pretrained
# models](05_wno.ipynb#further-reading). APEBench (Koehler et al., 2024) compares autoregressive
# architectures by their rollout errors, on periodic problems in one to three dimensions, and is a
# broader test than our two equations.
#
# ## References
#
# - N. J. Zabusky and M. D. Kruskal, "Interaction of 'solitons' in a collisionless plasma and the
#   recurrence of initial states", *Physical Review Letters* 15 (1965).
# - D. H. Peregrine, "Water waves, nonlinear Schrödinger equations and their solutions", *Journal of
#   the Australian Mathematical Society B* 25 (1983).
# - M. D. Panuco, four posts on Fourier methods, wavelets and neural operators, mdpan.dev (2026).
#   The fourth proposes these systems.
# - J. Brandstetter, M. Welling and D. E. Worrall, "Lie Point Symmetry Data Augmentation for Neural
#   PDE Solvers", arXiv:2202.07643 (2022).
# - F. Koehler, S. Niedermayr, R. Westermann and N. Thuerey, "APEBench: A Benchmark for
#   Autoregressive Neural Emulators of PDEs", arXiv:2411.00180 (2024).
