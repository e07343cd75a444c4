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
# # 8b. Autoregressive surrogates and public benchmarks
#
# A spectral solver takes a step with two operations: it multiplies Fourier modes by numbers, and it
# multiplies fields by each other. What if a network had only those two, and learned the numbers?
#
# [Our first autoregressive network](07b_autoregressive) had to learn everything by gradient
# descent, even the linear part of the equation. Here we fit that part by least squares, impose what
# the data conserves, and leave the rest to a network shaped like [an exponential
# integrator](03_spectral_solver). We build this *spectral backbone*, and remove its parts one at a
# time. Then we score the library's version on two public benchmarks, where other people chose the
# problems and published their errors.
#
# The chapter needs the package `apebench`, which `make book` installs. It runs in about three
# minutes on one CPU core, with stored weights for the library's models. Training those again takes
# nearly two hours. The text describes the default parameters.

# %% tags=["parameters"]
scenario = "diff_kdv"  # APEBench's name of the 1D scenario for our own network
example_steps = 1000  # training steps of each variant of our network
noise_std = 0.001  # of the injected noise
seed = 0  # of all training runs
cases = 128  # test cases of PDE-Refiner's benchmark
retrain = False  # True ignores the stored weights
quick = False  # True runs everything at a small size

# %%
from dataclasses import replace
from functools import partial

import jax
import jax.numpy as jnp
import matplotlib.pyplot as plt
import numpy as np
import optax
from numpy.polynomial.polynomial import polyval
from scipy.interpolate import BSpline
from scipy.optimize import least_squares
from scipy.stats import gmean

import ftxlib as ftx
from ftxlib import plots
from ftxlib.notebook import has_default_parameters, headline, plot_diagram, say, table

plots.use_style()

# %% tags=["remove-cell"]
standard_run = has_default_parameters("08b_benchmarks", globals())
has_default_recipes = has_default_parameters(
    "08b_benchmarks", globals(), ignore=["cases", "example_steps"]
)

# %% [markdown]
# ## The benchmark
#
# APEBench (Koehler et al., 2024) tests autoregressive surrogates on periodic domains. Each of its
# *scenarios* is an equation and a spectral solver, and the task is to reproduce one step of that
# solver on 160 points. A network of about 30,000 weights gets 50 trajectories of 51 frames, and
# 10,000 updates on batches of 20. It is then rolled out from 30 new initial conditions. With $e_n$
# for the mean relative $L^2$ error after $n$ steps, the score is the geometric mean
#
# $$ \operatorname{score} = \big(e_1\,e_2 \cdots e_{100}\big)^{1/100}, $$
#
# which early and late steps affect alike. We develop the method on the Korteweg-de Vries scenario,
# whose waves steepen and disperse. Design decisions must not rest on the test cases, so we generate
# validation cases from another seed.

# %%
problem = ftx.problems.apebench(scenario=scenario)
training_u = problem.generate(50, seed=0).u.values  # (case, frame, x)
validation = replace(problem, frames=101).generate(8, seed=1).u
scale = training_u.std()


def compute_step_errors(u):
    """Return the mean relative L2 error after each step, for rollouts of the validation cases."""
    truth = validation.values
    return (np.linalg.norm(u - truth, axis=-1) / np.linalg.norm(truth, axis=-1)).mean(0)[1:]


# %% [markdown]
# ## The linear step, by least squares
#
# A linear step that treats all positions alike is a *Fourier multiplier*: by [the convolution
# theorem](02_dft_fft) it multiplies mode $m$ by a number $R_m$. To fit it we minimise
# $\sum |R_m\,\hat u_m^n - \hat u_m^{n+1}|^2$ over all pairs of frames, for each mode separately.
# At the minimum the residual is orthogonal to the input, which gives
#
# $$ R_m = \frac{\sum \overline{\hat u_m^n}\;\hat u_m^{n+1}}{\sum |\hat u_m^n|^2 + \epsilon}. $$
#
# The small *ridge* $\epsilon$ makes $R_m$ zero for a mode that holds only round-off. We also limit
# $|R_m|$ to 1, so that the linear step alone can never diverge.

# %%
spectra = np.fft.rfft(training_u / scale)
current, following = spectra[:, :-1], spectra[:, 1:]
power = (abs(current) ** 2).sum((0, 1))
fitted_multiplier = (current.conj() * following).sum((0, 1)) / (power + 1e-11 * power.max())
fitted_multiplier /= np.maximum(abs(fitted_multiplier), 1)


def compute_residual_std(multiplier):
    """Return the RMS error of one linear step, in standard deviations of the field."""
    return np.fft.irfft(following - multiplier * current).std()


print(f"no change (R = 1): {compute_residual_std(1):.2f}")
print(f"least squares: {compute_residual_std(fitted_multiplier):.2f}")
print("conserves the mean:", bool(np.ptp(training_u.mean(-1), axis=1).max() < 1e-5 * scale))

# %% [markdown]
# Here the fit gains little, since most of the change between two frames is nonlinear. For a linear
# equation it would be exact, however far the waves move in a step. The last line finds a second
# structure. The spatial mean of each trajectory is constant, to round-off, so we will subtract the
# mean from every predicted increment. Neither step has used the equation.
#
# ## Products of multipliers
#
# What remains is nonlinear. For $u_t = Lu + N(u)$, an [integrating
# factor](03_spectral_solver) gives the exact step, which is *Duhamel's formula*:
#
# $$ u(\Delta t) = e^{L \Delta t}\,u(0)
#    + \int_0^{\Delta t} e^{L(\Delta t - s)}\,N\big(u(s)\big)\,ds. $$
#
# Suppose that $N$ is quadratic, as $-\tfrac12 \partial_x u^2$ is. To a first approximation
# $u(s) \approx e^{Ls}\,u(0)$, and a quadrature rule with nodes $s_j$ and weights $w_j$ turns the
# integral into
#
# $$ \sum_j \underbrace{-\tfrac12 w_j\,e^{L(\Delta t - s_j)}\,\partial_x}_{\text{multiplier}}\,
#    \Big(\underbrace{e^{L s_j}}_{\text{multiplier}} u(0)\Big)^2. $$
#
# That is a network with one hidden layer: a multiplier for each channel $j$, a pointwise product,
# and another multiplier. To improve it we insert the corrected $u(s)$ into the integral again,
# which is *Picard iteration*, and adds a layer. So we let the hidden channels $v$ pass through
# layers
#
# $$ v \;\leftarrow\; v + W_3\,K\big((W_1 v)\,(W_2 v)\big), $$
#
# where the matrices $W_i$ mix the channels at each point, and $K$ applies a learned multiplier to
# each channel. A GELU network can only approximate a product, over a limited range. This one has
# products built in, so its error can keep falling as we train.

# %% tags=["hide-input"]
plot_diagram(
    {
        "input": (0, 0, r"$\tilde u^n$", "data"),
        "linear": (1.1, 0, "least-squares\nstep $R$", "fixed"),
        "stem": (1.1, 1.2, "multipliers", "learned"),
        "product": (2.45, 1.2, "product of\ntwo mixtures", "learned"),
        "filter": (3.75, 1.2, "multipliers,\nmixture", "learned"),
        "head": (5.05, 1.2, "multipliers,\nsum", "learned"),
        "sum": (5.05, 0, "+", "fixed"),
        "mean": (5.85, 0, "restore\nmean", "fixed"),
        "output": (6.7, 0, r"$\tilde u^{n+1}$", "data"),
    },
    [
        ["input", "linear", "sum", "mean", "output"],
        ["input", (0, 1.2), "stem", "product", "filter", "head", "sum"],
        ["linear", "stem"],
        ["filter", (3.75, 2), (2.45, 2), "product"],
    ],
)
plt.show()

# %% [markdown]
# > **Figure 1.** One step of the spectral backbone. The loop stands for the layers, each of which
# > has its own weights and adds its result to the hidden channels. Blue boxes are trained.
#
# A multiplier such as $e^{Ls}$ is a smooth function of the wavenumber. So we give each one 16
# coefficients of a cubic *B-spline*, a piecewise polynomial, and not a weight for each of the 81
# modes. The spline's variable is the square root of the wavenumber, which puts more of its pieces
# at the low modes that hold the energy. The multipliers start as Gaussian filters and their
# derivatives, except for the last, which starts at zero. The untrained network is then the linear
# step, and its output is in units of that step's error. We also train a correction to each $R_m$,
# for a reason that exercise 1 gives.

# %%
WIDTH, LAYER_COUNT, SPLINE_SIZE = 8, 2, 16
knots = np.pad(np.linspace(0, 1, SPLINE_SIZE - 2), 3, mode="edge")
spline_basis = BSpline.design_matrix(np.linspace(0, 1, len(power)) ** 0.5, knots, 3).toarray().T


def initialize_weights(rng):
    bandwidths = rng.uniform(0.1, 0.5, (LAYER_COUNT + 2, WIDTH, 1))
    k = np.linspace(0, 1, SPLINE_SIZE) ** 2 / bandwidths
    filters = (2j * k) ** (np.arange(WIDTH)[:, None] % 3) * np.exp(-(k**2) / 2)
    filters[-1] = 0
    weights = {
        "splines": np.concatenate([filters.real, filters.imag], -1).reshape(-1, 2 * SPLINE_SIZE),
        "linear": np.zeros((2, len(power))),
        "lifting": rng.normal(0, 0.7, (WIDTH, 2)),
        "factors": rng.normal(0, WIDTH**-0.5, (LAYER_COUNT, 2 * WIDTH, WIDTH)),
        "outputs": rng.normal(0, 0.1 * WIDTH**-0.5, (LAYER_COUNT, WIDTH, WIDTH)),
    }
    return jax.tree.map(jnp.float32, weights)


def apply_step(weights, variant, u):
    """Advance u, of shape (case, x). The hidden channels v have the shape (case, channel, x)."""
    real, imag = (part @ spline_basis for part in jnp.split(weights["splines"], 2, axis=1))
    first, *inner, last = (real + 1j * imag).reshape(-1, WIDTH, len(power))

    def apply_multiplier(multiplier, v):
        return jnp.fft.irfft(multiplier * jnp.fft.rfft(v))

    correction = variant["residual_std"] * jax.lax.complex(*weights["linear"])
    linear = apply_multiplier(variant["multiplier"] + correction, u)
    v = apply_multiplier(first, weights["lifting"] @ jnp.stack([u, linear], axis=1))
    for multiplier, factors, output in zip(
        inner, weights["factors"], weights["outputs"], strict=True
    ):
        a, b = jnp.split(factors @ v, 2, axis=1)
        nonlinearity = jnp.where(variant["has_products"], a * b, jax.nn.gelu(a))
        v += output @ apply_multiplier(multiplier, nonlinearity)
    increment = linear - u + variant["residual_std"] * apply_multiplier(last, v).sum(1)
    return u + increment - variant["conserves_mean"] * increment.mean(-1, keepdims=True)


# %% [markdown]
# The dictionary `variant` lets us switch each part off without compiling again.
#
# ## Training, and an ablation
#
# We train on single steps, and minimise the mean *logarithm* of each case's error. The gradient of
# $\ln e$ is that of $e$ divided by $e$, so it keeps its size while the error falls by decades. A
# quarter of each batch gets [injected noise](07b_autoregressive), which teaches the network to damp
# the modes that the data never excites. The other cases stay clean, since the noise is far larger
# than the error that we aim for. The optimiser is [SOAP](04b_neural_networks.ipynb#muon-and-soap),
# with more momentum than usual.
#
# An *ablation* measures what each part contributes, by training again without it.

# %% tags=["remove-cell", "quick"]
if quick:
    cases, example_steps = 2, 10

# %%
schedule = partial(ftx.Training, steps=example_steps, learning_rate=2e-2, decay=2)
soap = schedule(optimizer="soap", betas=(0.985, 0.975), preconditioner_interval=5)
pairs = np.stack([training_u[:, :-1], training_u[:, 1:]]).reshape(2, -1, problem.points) / scale


def compute_loss(weights, variant, key):
    index_key, noise_key = jax.random.split(key)
    u, target = jax.random.choice(index_key, pairs, (20,), axis=1)
    u = u.at[:5].add(variant["noise_std"] * jax.random.normal(noise_key, u[:5].shape))
    mean_squares = ((apply_step(weights, variant, u) - target) ** 2).mean(-1)
    return jnp.log(mean_squares + 1e-14).mean() / 2


@partial(jax.jit, static_argnums=0)
def train_network(training, weights, variant):
    optimizer = training.build_optimizer(training.steps)

    def update_weights(state, key):
        weights, optimizer_state = state
        gradients = jax.grad(compute_loss)(weights, variant, key)
        updates, optimizer_state = optimizer.update(gradients, optimizer_state)
        return (optax.apply_updates(weights, updates), optimizer_state), None

    keys = jax.random.split(jax.random.key(seed), training.steps)
    return jax.lax.scan(update_weights, (weights, optimizer.init(weights)), keys)[0][0]


@jax.jit
def roll_out(weights, variant):
    def advance(u, _):
        return apply_step(weights, variant, u), scale * u

    return jax.lax.scan(advance, validation.values[:, 0] / scale, length=101)[1].swapaxes(0, 1)


def build_variant(multiplier=fitted_multiplier, **changes):
    defaults = {"has_products": True, "conserves_mean": True, "noise_std": noise_std}
    linear = {"multiplier": multiplier, "residual_std": compute_residual_std(multiplier)}
    return defaults | linear | changes


runs = {
    "all parts": (soap, build_variant()),
    "no least-squares step": (soap, build_variant(np.ones_like(fitted_multiplier))),
    "GELU in place of products": (soap, build_variant(has_products=False)),
    "no conservation": (soap, build_variant(conserves_mean=False)),
    "no injected noise": (soap, build_variant(noise_std=0.0)),
    "Adam in place of SOAP": (schedule(optimizer="adam"), build_variant()),
}
initial_weights = initialize_weights(np.random.default_rng(seed))
rollouts = {"least-squares step alone": roll_out(initial_weights, build_variant())}
for label, (training, variant) in runs.items():
    rollouts[label] = roll_out(train_network(training, initial_weights, variant), variant)

# %% tags=["hide-input", "nbval-ignore-output"]
step_errors = {label: compute_step_errors(u) for label, u in rollouts.items()}
ablation_scores = {
    label: np.nan_to_num(gmean(errors), nan=np.inf) for label, errors in step_errors.items()
}
plots.compare(validation[0], {"all parts": validation[0].copy(data=rollouts["all parts"][0])})
plt.show()
table(
    ["variant", "error after one step", "score on validation cases"],
    [
        [label, f"{step_errors[label][0]:.1e}", f"{score:.2g}" if score < 10 else "diverges"]
        for label, score in ablation_scores.items()
    ],
)
assert np.isfinite(step_errors["all parts"][0])
if standard_run:
    assert ablation_scores["all parts"] < ablation_scores["least-squares step alone"] / 5
    assert step_errors["all parts"][0] < step_errors["GELU in place of products"][0] / 2

# %% [markdown]
# > **Figure 2 and table.** A validation case over 100 steps, and the ablation. Each variant is one
# > short training run, so a factor under two means little.
#
# The products matter most. SOAP lowers the one-step error, but in so short a run that hardly shows
# in the score. The other parts gain nothing here, and serve other data. The least-squares step
# solves a linear problem outright, as we will see. A conserved mean cannot drift in a long
# rollout. And without noise, a chaotic rollout can amplify the modes that its data lacks.
#
# ## APEBench
#
# For smooth periodic data, `ftx.SteppingWDNO()` is this design with 32 channels and 3 layers. It
# also adds a bias to each factor, limits each product softly, and averages the fourth root of the
# errors before the logarithm. It tests each structure on held-out cases before it imposes it.
# We give all five scenarios the same settings, which we chose on data of other seeds, and use the
# package's own test cases and metric. The [residual diffusion](07b_autoregressive) is turned off.

# %%
published_scores = {  # of the best of the five networks that Koehler et al. trained
    "diff_burgers": 0.0128,
    "diff_kdv": 0.0769,
    "diff_ks": 0.157,
    "diff_ks_cons": 0.242,
    "diff_disp": 0.032,
}

# %% tags=["remove-cell", "quick"]
if quick:
    published_scores = {scenario: published_scores.get(scenario, np.nan)}

# %%
no_diffusion = ftx.Sampler(steps=0)
training = ftx.Training(steps=10_000, batch_size=20, learning_rate=3e-3, decay=2, seed=seed)
models, test_errors = {}, {}
for name in published_scores:
    problem = ftx.problems.apebench(scenario=name)
    recipe = ftx.Recipe(model=ftx.SteppingWDNO(), problem=problem, cases=50, training=training)
    checkpoint = "wdno-apebench-" + name.removeprefix("diff_").replace("_", "-")
    models[name] = ftx.cached_model(checkpoint, recipe, retrain=retrain, quick=quick)
    truth = replace(problem, frames=101).generate(30, seed=773)
    output = models[name].predict(u0=truth.u[:, 0], frames=101, sampler=no_diffusion, check=False)
    test_errors[name] = problem.compute_errors(output, truth)

# %% tags=["hide-input", "nbval-ignore-output"]
scores = {name: gmean(errors) for name, errors in test_errors.items()}
figure, ax = plt.subplots(figsize=(8, 3.2))
for name, errors in test_errors.items():
    ax.semilogy(np.arange(1, 101), errors, label=name)
ax.set(xlabel="step", ylabel="mean rel. L2")
figure.legend(loc="outside right center")
plt.show()
rows = []
for name, published in published_scores.items():
    backbone = models[name].architecture.spectral
    rows.append(
        [
            f"`{name}`",
            f"{published:g}",
            f"{scores[name]:.1e}",
            f"{published / scores[name]:,.0f}",
            f"{models[name].parameters:,}",
            f"{backbone.linear_error:.0e}",
        ]
    )
    note = "One training seed, with SOAP; the published networks had Adam."
    headline(f"APEBench, `{name}`", "score", f"{scores[name]:.1e}", f"{published:g}", note)
table(["scenario", "published", "ours", "ratio", "parameters", "error of the linear step"], rows)
if has_default_recipes:
    limits = dict(zip(scores, [6e-4, 1e-3, 1.6e-3, 4e-3, 1e-4], strict=True))
    assert all(scores[name] < limit for name, limit in limits.items())

# %% [markdown]
# > **Figure 3 and table.** Burgers, KdV, two forms of the Kuramoto-Sivashinsky (KS) equation, and
# > linear dispersion. Ours is one training seed, and the published score a median over 50.
#
# Dispersion is linear, so least squares solves it to round-off. On the two chaotic scenarios the
# error grows exponentially, at a rate that no model can change. Part of our lead may be due to the
# optimiser, since the published networks trained with Adam. And the test suits us: its targets come
# from a spectral solver with a quadratic nonlinearity, which is just what this network represents.
#
# ## PDE-Refiner's benchmark: how long can a forecast last?
#
# Lippe et al. (2023) train on 2,048 trajectories of [the KS equation](08_ks_chaos). Each has its
# own domain length, within 10% of 64, and its own time between frames, within 10% of 0.8. Their
# score is the *correlation time*: how long the mean correlation between forecast and truth stays
# above 0.8. A U-Net reaches 75.4, and their PDE-Refiner, which adds denoising steps, 98.3.
#
# The library makes each $R_m$ a polynomial in such scalar inputs, still by least squares, and each
# spline coefficient too. We widen the network and train for far longer. The equation damps short
# waves quickly, and their errors with them, so `loss_cutoff` discounts those in the loss. The
# trajectories come from our solver, by the paper's protocol.

# %%
ks = ftx.problems.ks_refiner(frames=200)
ks_test = ks.generate(cases, seed=3)
times = ks.time_step * np.arange(ks.frames)
recipes = {
    "wdno-ks-refiner-spectral": ftx.Recipe(
        model=ftx.SteppingWDNO(width=40, layers=4, loss_cutoff=1.6),
        problem=ftx.problems.ks_refiner(),
        cases=2048,
        training=ftx.Training(
            steps=190_000,
            batch_size=16,
            learning_rate=3e-3,
            decay=2.5,
            betas=(0.99, 0.985),
            preconditioner_interval=10,
            augment=False,
            seed=seed,
        ),
    )
}

# %% [markdown]
# ### Learning the equation instead of the step
#
# That network spends its layers on approximating Duhamel's integral, and APEBench's steps are short
# enough for this. Here a step is long, and the field changes by a fifth of its size. But we know
# how to evaluate the integral: a solver does it, in many short substeps. So we can learn just the
# multipliers of the *equation*, and let a solver turn them into a step, as a *neural ODE* does:
#
# $$ u_t = \sum_{j=0}^{4} a_j\,\partial_x^j u + (b_0 + b_1 \partial_x)\,u^2. $$
#
# Each multiplier is now a polynomial in $ik$, and seven numbers remain. We fit them to 20 frames of
# one trajectory by nonlinear least squares. The solver is Heun's method with an integrating factor.

# %%
first_case = ks_test.isel(sample=0)
frames = first_case.u.values[:20, ::2].astype(float)
ik = 2j * np.pi * np.arange(frames.shape[1] // 2 + 1) / float(first_case.domain_length)
SUBSTEP_COUNT = 40


def integrate_equation(coefficients, u):
    """Advance each row of u by one frame, for the coefficients (a_0, ..., a_4, b_0, b_1)."""
    dt = float(first_case.time_step) / SUBSTEP_COUNT
    decay = np.exp(dt * polyval(ik, coefficients[:5]))
    product_multiplier = dt * polyval(ik, coefficients[5:])
    v = np.fft.rfft(u)
    for _ in range(SUBSTEP_COUNT):
        first = product_multiplier * np.fft.rfft(np.fft.irfft(v) ** 2)
        second = product_multiplier * np.fft.rfft(np.fft.irfft(decay * (v + first)) ** 2)
        v = decay * (v + first / 2) + second / 2
    return np.fft.irfft(v)


fit = least_squares(
    lambda coefficients: (integrate_equation(coefficients, frames[:-1]) - frames[1:]).ravel(),
    x0=[0, 0, 0, 0, -0.1, 0, 0],
)
print("a:", fit.x[:5].round(2) + 0, " b:", fit.x[5:].round(2) + 0)

# %% [markdown]
# That is $u_t = -u_{xx} - u_{xxxx} - \tfrac12 (u^2)_x$, the KS equation, found from data alone.
#
# `ftx.LearnedEquation` is the general form of this model. It has several products, between learned
# mixtures of the fields, in one to three dimensions. Its coefficients are polynomials in the scalar
# inputs, so nothing tells it what a domain length means. It integrates with ETDRK4, and trains by
# gradient descent like any other backbone. With `has_filters` it also learns a gain for each mode
# around the products, as a solver's dealiasing has. Now we score both models.

# %%
recipes["wdno-ks-refiner"] = ftx.Recipe(
    model=ftx.SteppingWDNO(backbone=ftx.LearnedEquation(products=2, substeps=12, has_filters=True)),
    problem=ftx.problems.ks_refiner(),
    cases=512,
    training=ftx.Training(
        steps=20_000, batch_size=16, learning_rate=2e-3, decay=5, augment=False, seed=seed
    ),
)
labels = {"wdno-ks-refiner-spectral": "spectral backbone", "wdno-ks-refiner": "learned equation"}

# %% tags=["remove-cell", "quick"]
if quick:
    del recipes["wdno-ks-refiner-spectral"]


# %%
def forecast_cases(model, truth):
    inputs = {name: truth[name] for name in ("u0", "domain_length", "time_step")}
    return model.predict(**inputs, frames=ks.frames, sampler=no_diffusion, check=False).u


def score_forecast(u, truth):
    """Return the one-step error and the correlation time."""
    u, truth = (v.values - v.values.mean(-1, keepdims=True) for v in (u, truth))
    correlations = ((u * truth).mean(-1) / (u.std(-1) * truth.std(-1))).mean(0)
    has_stayed_correlated = np.logical_and.accumulate(correlations > 0.8)
    return ((u - truth).std(-1) / truth.std(-1))[:, 1].mean(), times[has_stayed_correlated][-1]


ks_models, forecasts, ks_scores = {}, {}, {}
for name, recipe in recipes.items():
    label = labels[name]
    ks_models[label] = ftx.cached_model(name, recipe, retrain=retrain, quick=quick)
    forecasts[label] = forecast_cases(ks_models[label], ks_test)
    ks_scores[label] = score_forecast(forecasts[label], ks_test.u)

# %% tags=["hide-input", "nbval-ignore-output", "cover"]
example = first_case.u.assign_coords(time=times * float(first_case.time_step) / ks.time_step)
plots.compare(example, {label: example.copy(data=u[0].values) for label, u in forecasts.items()})
plt.show()
rows = [["U-Net, published", "75.4", "", "", ""], ["PDE-Refiner, published", "98.3", "", "", ""]]
for label, (error, correlation_time) in ks_scores.items():
    parameter_count, minutes = ks_models[label].parameters, ks_models[label].run.seconds / 60
    rows.append(
        [label, f"{correlation_time:.1f}", f"{error:.1e}", f"{parameter_count:,}", f"{minutes:.0f}"]
    )
    note = "Our own trajectories, by the paper's protocol."
    headline(
        f"PDE-Refiner's KS, {label}", "correlation time", f"{correlation_time:.1f}", "98.3", note
    )
table(["model", "correlation time", "one-step error", "parameters", "minutes on one core"], rows)
assert not has_default_recipes or all(error < 5e-5 for error, _ in ks_scores.values())
if standard_run:
    assert 82 < ks_scores["spectral backbone"][1] < 98.3 < ks_scores["learned equation"][1]

# %% [markdown]
# > **Figure 4 and table.** The first test case, with x as a fraction of the domain. The error is
# > invisible for a long time, and then soon as large as the field. A score varies by several time
# > units between test sets of this size.
#
# The spectral backbone is well beyond the U-Net, and short of PDE-Refiner. The learned equation
# is slightly ahead of it, within that scatter, after a few minutes of training. It owes this to a
# much stronger assumption: the true equation is one of those that it can represent. A U-Net assumes
# no such thing, and still learns where the state is under-resolved, or where no short equation
# holds. [The benchmarks page](reference/benchmarks) has our results in two and three dimensions.
#
# Why does it take such a small error? A perturbation grows as $e^{\lambda t}$, with [the Lyapunov
# exponent](08_ks_chaos) $\lambda$. If each step adds an error $\delta$, and these add up in the
# same direction, the total after $n$ steps is the geometric series
#
# $$ \delta \sum_{j=0}^{n-1} e^{\lambda j \Delta t}
#    \approx \frac{\delta\,e^{\lambda n \Delta t}}{e^{\lambda \Delta t} - 1}. $$
#
# Two fields of equal size and correlation $\rho$ differ by a relative $\sqrt{2(1 - \rho)}$, which
# is 0.63 at $\rho = 0.8$. Equating the two gives the correlation time
#
# $$ T \approx \frac1\lambda \ln \frac{0.63\,(e^{\lambda \Delta t} - 1)}{\delta}. $$
#
# To test this we measure $\lambda$ with the solver, and get models of other accuracies by adding
# random errors to the trained weights.


# %%
def perturb_weights(model, relative_std, rng):
    return jax.tree.map(lambda w: w * np.float32(rng.normal(1, relative_std, w.shape)), model)


rng, subset = np.random.default_rng(0), ks_test.isel(sample=slice(32))
perturbed_models = [
    perturb_weights(ks_models["learned equation"], std, rng) for std in (3e-4, 3e-3)
]
points = [score_forecast(forecast_cases(model, subset), subset.u) for model in perturbed_models]
perturbed_u0 = subset.u0.values + 1e-6 * rng.normal(size=subset.u0.shape)
twins = ks.solve(perturbed_u0, subset.domain_length.values, subset.time_step.values)
log_distances = np.log((twins - subset.u.values).std(-1)).mean(0)
lyapunov_exponent = np.polyfit(times[25:125], log_distances[25:125], 1)[0]


def predict_correlation_time(error):
    return np.log(0.63 * np.expm1(lyapunov_exponent * ks.time_step) / error) / lyapunov_exponent


# %% tags=["hide-input", "nbval-ignore-output"]
figure, ax = plt.subplots(figsize=(8, 3.2))
errors = np.geomspace(5e-7, 1e-2)
ax.semilogx(errors, predict_correlation_time(errors), label="prediction", **plots.TRUTH_LINE_STYLE)
for label, point in ks_scores.items():
    ax.plot(*point, "o", label=label)
ax.plot(*np.transpose(points), "s", label="with perturbed weights")
for label, (value, style) in {"PDE-Refiner": (98.3, "--"), "U-Net": (75.4, ":")}.items():
    ax.axhline(value, color="k", ls=style, lw=1, label=f"{label}, published")
ax.set(xlabel="one-step error", ylabel="correlation time")
figure.legend(loc="outside right center")
plt.show()
say(
    f"The solver gives $\\lambda$ = {lyapunov_exponent:.3f}, so a tenfold smaller error gains "
    f"{np.log(10) / lyapunov_exponent:.0f} time units."
)
assert 0.03 < lyapunov_exponent < 0.15
if standard_run:
    assert all(abs(predict_correlation_time(e) - time) < 20 for e, time in ks_scores.values())

# %% [markdown]
# > **Figure 5.** The correlation time grows only with the logarithm of the accuracy. The line has
# > no fitted constant. The perturbed models are scored on 32 cases.
#
# ## Where it fails: modes that the data lacks
#
# A convolution that has seen long waves does something similar to slightly shorter ones. A
# multiplier for each mode has no such link. The training cases of APEBench's dispersion hold only
# the modes up to 5, so least squares knows nothing of the others, and the step would erase them.
# The library therefore refuses such an input.

# %%
if dispersion_model := models.get("diff_disp"):
    try:
        dispersion_model.predict(u0=np.sin(2 * np.pi * 8 * np.arange(160) / 160))
    except ValueError as error:
        print(error)

# %% [markdown]
# The backbone also loses its advantage where the grid does not resolve the field. Then a frame does
# not determine the next, and no network can be exact. On [the fronts](07b_autoregressive) and [the
# tall solitons](12_waves) of other chapters, the gated network is at least as accurate for the same
# training time, and on [coarsely sampled vortices](14_smoke) a spectral rollout can diverge. So the
# library measures the energy in the shortest waves, and selects the gated network for such data. It
# does so on bounded domains too, where Fourier modes do not diagonalise the linear step.
#
# ## Summary
#
# - On a periodic domain, the best linear step has a closed form, and a conserved mean can be read
#   from the data.
# - Duhamel's formula is a chain of Fourier multipliers and products. A network of that shape can
#   approach the exact step, if its optimiser copes with the ill-conditioning.
# - If the data obeys a short equation, it is cheaper to learn that equation and integrate it.
# - In a chaotic system, each factor in the one-step error gains only a fixed time.
#
# ## Exercises
#
# **1.** The linear step predicts $R_m\,\hat u_m$. If the true step is $e^{L \Delta t}\,\hat u_m$
# plus a nonlinear term $\hat q_m$, is $R_m$ equal to $e^{L \Delta t}$?
#
# :::{dropdown} Solution
# Inserting the true step into the formula gives
# $R_m = e^{L \Delta t} + \sum \overline{\hat u_m}\,\hat q_m \big/ \sum |\hat u_m|^2$. The second
# term is the mean transfer of energy into the mode, relative to its energy, and is not zero. Least
# squares thus includes the average effect of the nonlinearity, as an *eddy viscosity* does. That is
# why we go on training $R_m$ together with the network.
# :::
#
# **2.** What one-step error would a correlation time of 200 need? Compare it with the round-off of
# single precision, about $10^{-7}$.
#
# :::{dropdown} Solution
# Solving the formula for the error gives
# $\delta = 0.63\,(e^{\lambda \Delta t} - 1)\,e^{-\lambda T}$, which is about $10^{-9}$. Storing the
# initial condition in single precision already makes a larger error, so no model could reach it.
# :::

# %% mystnb={"code_prompt_show": "Show the solution's code"} tags=["hide-cell"]
required_error = 0.63 * np.expm1(lyapunov_exponent * ks.time_step) / np.exp(200 * lyapunov_exponent)
print("below 1e-7:", bool(required_error < 1e-7))

# %% [markdown]
# ## References
#
# - R. T. Q. Chen, Y. Rubanova, J. Bettencourt and D. Duvenaud, "Neural Ordinary Differential
#   Equations", arXiv:1806.07366 (2018).
# - F. Koehler, S. Niedermayr, R. Westermann and N. Thuerey, "APEBench: A Benchmark for
#   Autoregressive Neural Emulators of PDEs", arXiv:2411.00180 (2024). The scores for Burgers, KdV
#   and conservative KS are medians of the curves that Zhu, Raccuglia and Brenner published with
#   arXiv:2511.09729. The other two are read from the paper's chart.
# - P. Lippe et al., "PDE-Refiner: Achieving Accurate Long Rollouts with Neural PDE Solvers",
#   arXiv:2308.05732 (2023).
