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
# # 9. Super-resolution: finer than the training grid
#
# A model has seen a front only as a jump between two grid points. Can it tell us what lies between
# them?
#
# Fine solutions are the expensive part of any training set: with half the spacing in $x$ and in
# $t$, they are four times as large. Hu et al. (2024) propose to do without them. They learn the map
# from a coarse grid to a finer one *below* the training grid, where the data has the answer, and
# then apply the same map repeatedly *above* it. Such a chain of refinements is a *cascaded
# super-resolution model*, or *cascade*, and to predict at a resolution that training never saw is
# *zero-shot super-resolution*. We derive the cascade, train one refinement level by hand, and then
# compare the library's cascade with interpolation and with neural operators.
#
# The chapter runs in about three minutes on one CPU core, with stored weights for the library's
# models. Training those again takes half an hour. The text describes the default parameters; its
# measured numbers are computed by each run.

# %% tags=["parameters"]
viscosity = 0.002  # of Burgers' equation; 0.0005 or more
rungs = 3  # refinement levels, each of which halves the spacing; KdV takes one fewer
example_steps = 600  # training steps of the network that we build
effort = 1.0  # multiplies the training steps of the library's models
seed = 0  # of all training runs
cases = 128  # test cases
baselines = True  # False skips the neural operators and the ablations
retrain = False  # True ignores all stored results
quick = False  # True runs everything at a small size

# %%
from dataclasses import replace
from functools import partial

import jax.numpy as jnp
import matplotlib.pyplot as plt
import numpy as np
import optax
import scipy
from flax import nnx

import ftxlib as ftx
from ftxlib import plots
from ftxlib.notebook import (
    has_default_parameters,
    headline,
    plot_diagram,
    report_divergence,
    say,
    table,
)
from ftxlib.wavelets import interpolating

plots.use_style()

# %% tags=["remove-cell"]
standard_run = has_default_parameters("09_super_resolution", globals())
has_default_recipes = has_default_parameters(
    "09_super_resolution", globals(), ignore=["cases", "example_steps"]
)

# %% [markdown]
# ## Two test problems
#
# We take [Burgers' equation](07_wdno) again, with a fifth of the viscosity. A front across which
# $u$ falls from $U$ to $-U$ has the shape $-U \tanh(U x / 2\nu)$, so most of its fall takes less
# than one cell of our 64. The *Cole-Hopf substitution* $u = -2\nu\,\phi_x/\phi$ turns Burgers'
# equation into the heat equation, $\phi_t = \nu\,\phi_{xx}$, and so gives the exact solution on any
# grid. For contrast we take solitons of the [KdV equation](03_spectral_solver), which their 128
# points resolve, but which can move by more than a point from one frame to the next. Their training
# grid is twice as large along each axis, so we refine it by one level fewer.

# %%
problems = {
    "burgers-fronts": ftx.problems.burgers_fronts(viscosity=viscosity),
    "kdv": ftx.problems.kdv(),
}

# %% tags=["remove-cell", "quick"]
if quick:
    problems = {"burgers-fronts": replace(problems["burgers-fronts"], frames=8, points=32)}
    rungs, cases, example_steps, baselines = 1, 2, 10, False


# %%
def refine_problem(problem, level_count):
    """The same cases, with the spacing in x and t halved level_count times."""
    frames = (problem.frames - 1) * 2**level_count + 1
    return replace(problem, points=problem.points * 2**level_count, frames=frames)


def downsample(data, stride):
    return data.isel(time=slice(None, None, stride), x=slice(None, None, stride))


burgers, factor = problems["burgers-fronts"], 2**rungs
fine = refine_problem(burgers, rungs).generate(cases, seed=2)
coarse = downsample(fine, factor)
example_indices = [min(3, cases - 1)]  # for the figures, a case whose front moves
example = fine.isel(sample=example_indices)

# %% [markdown]
# ## Interpolation baselines
#
# The obvious way to a finer grid is to interpolate, first in $t$ and then in $x$. Straight lines,
# cubic splines and Fourier series are all *linear* in the samples. PCHIP, the piecewise cubic
# Hermite interpolating polynomial, is not: it limits the slope at each sample so that the curve
# is monotone wherever the samples are, and so it cannot overshoot at a front.

# %%
interpolants = {
    "linear": partial(scipy.interpolate.make_interp_spline, k=1),
    "cubic spline": partial(scipy.interpolate.make_interp_spline, k=3),
    "PCHIP": scipy.interpolate.PchipInterpolator,
    "Fourier": partial(scipy.interpolate.make_interp_spline, k=3),  # in t, which is not periodic
}


def interpolate_in_time(u, method, factor):
    frames = np.arange(u.shape[1])
    return interpolants[method](frames, u, axis=1)(np.arange(factor * frames[-1] + 1) / factor)


def interpolate(u, method, factor):
    """Upsample u, of shape (cases, frames, points), by factor in t and in the periodic x."""
    u, point_count = interpolate_in_time(np.asarray(u), method, factor), u.shape[-1]
    if method == "Fourier":
        return scipy.signal.resample(u, factor * point_count, axis=-1)
    nodes = np.arange(-8, point_count + 8)  # a periodic extension
    interpolant = interpolants[method](nodes, u[..., nodes % point_count], axis=-1)
    return interpolant(np.arange(factor * point_count) / factor)


# %% tags=["hide-input"]
titles = {"burgers-fronts": "Burgers", "kdv": "KdV"}
plot_frame = 3 * (burgers.frames - 1) // 4 * factor
front_index = int(np.diff(example.u[0, plot_frame]).argmin())


def plot_front(ax, curves, samples, cell_count=4):
    """Plot the example within cell_count coarse cells of its front, and the coarse samples."""
    window = slice(max(front_index - cell_count * factor, 0), front_index + cell_count * factor)
    ax.plot(fine.x[window], example.u[0, plot_frame, window], "k", lw=3, alpha=0.35, label="truth")
    for label, u in curves.items():
        ax.plot(fine.x[window], np.asarray(u)[0, plot_frame, window], label=label)
    limits = ax.get_xlim()
    ax.plot(samples.x, samples[0, plot_frame // factor], "ko", ms=4)
    title = f"the front at t = {float(fine.time[plot_frame]):.2f}"
    ax.set(xlabel="x", ylabel="u", xlim=limits, title=title)
    ax.legend(loc="lower left", handlelength=1, fontsize="small")


figure, (left, right) = plt.subplots(1, 2)
u = coarse.u[example_indices]
figure.colorbar(plots.field(left, u[0], "the training grid"), label="u")
curves = {name: interpolate(u, name, factor) for name in ("linear", "Fourier", "PCHIP")}
plot_front(right, curves, u)
plt.show()

# %% [markdown]
# > **Figure 1.** A test case. Even from exact samples (dots), straight lines and PCHIP
# > smear the front, and the Fourier series has Gibbs oscillations around it.
#
# Each of these methods spreads the front over whole cells, since it assumes that the function is
# smooth. You would do better by eye, because you know what fronts look like. That prior knowledge
# is what we want to learn.
#
# ## Interpolating wavelets
#
# In which basis is refinement simple? Our grids are nested: the coarse one is every other point of
# the fine one. So we need a [wavelet](04_wavelets) whose approximation coefficients are just those
# samples. Deslauriers and Dubuc (1989) supply it. Predict each midpoint from the polynomial through
# its six coarse neighbours, and call the error of that prediction the *detail*:
#
# $$ d_i = u_{2i+1} - \sum_{j=-2}^{3} w_j\,u_{2(i+j)}, \qquad
# w = \tfrac{1}{256}\,(3, -25, 150, 150, -25, 3). $$
#
# The subscripts count the points of the fine grid, so the even ones are the coarse samples. The
# weights $w_j$ are the values at the midpoint of the six Lagrange polynomials. (Each has degree
# five, and is 1 at one neighbour and 0 at the others.)
#
# Adding the prediction to $d_i$ restores $u_{2i+1}$, so samples and details together give the fine
# grid back exactly. To refine by one level *is* therefore to supply the details, and polynomial
# interpolation sets them to zero.


# %%
def stack_neighbours(values, offsets=range(-2, 4)):
    """Append an axis that holds values[..., i + offset] for each offset, with periodic indices."""
    return np.stack([np.roll(values, -offset, axis=-1) for offset in offsets], axis=-1)


def interpolate_midpoints(samples):
    return stack_neighbours(samples) @ np.float32([3, -25, 150, 150, -25, 3]) / 256


def compute_details(u):
    return u[..., 1::2] - interpolate_midpoints(u[..., ::2])


def refine_level(samples, details):
    """The inverse transform: double the number of points along the last axis."""
    midpoints = interpolate_midpoints(samples) + details
    return np.stack([samples, midpoints], axis=-1).reshape(*samples.shape[:-1], -1)


state = fine.u.values[0, -1]
is_invertible = np.allclose(refine_level(state[::2], compute_details(state)), state, atol=1e-5)
upsampled = interpolating.upsample_fields(state[None, ::2, None], periodic=(True,))
matches_library = np.allclose(refine_level(state[::2], 0), upsampled.ravel(), atol=1e-5)
print(f"invertible: {is_invertible}; with zero details, equal to the library's: {matches_library}")

# %% tags=["hide-input"]
assert is_invertible
assert matches_library
figure, (left, right) = plt.subplots(1, 2)
for name, problem in problems.items():
    u = replace(problem, points=8 * problem.points, frames=5).generate(4, seed=1).u[:, 1:]
    by_level = {
        level: compute_details(u.values[..., :: 2 ** (3 - level)]) for level in range(-1, 4)
    }
    sizes = [details.std() / float(u.std()) for details in by_level.values()]
    left.semilogy(list(by_level), sizes, "o-", label=titles[name])
    for level in range(4) if problem is burgers else ():
        stride, magnitudes = 2 ** (3 - level), abs(by_level[level][0, -2])
        right.semilogy(u.x[stride :: 2 * stride], magnitudes, ".-", lw=0.8, label=f"level {level}")
        if level == 0:
            peak_x = float(u.x[stride :: 2 * stride][magnitudes.argmax()])
left.axvspan(-1.3, 0.3, color="k", alpha=0.08, lw=0)
left.set(xlabel="refinement level", ylabel="RMS detail / RMS of u", xticks=range(-1, 4))
left.legend()
right.set(
    xlabel="x", ylabel="|detail|, Burgers", xlim=(peak_x - 0.15, peak_x + 0.2), ylim=(1e-6, 1)
)
right.legend(loc="upper right", handlelength=1, fontsize="small")
plt.show()

# %% [markdown]
# > **Figure 2.** Details decay from level to level (left). Level 0 is the training grid, so only
# > the shaded levels are in the training data. Near one front (right), the large details occupy a
# > few points on every level.
#
# ## The cascade's conditional distribution
#
# Write $u^{(l)}$ for the trajectory on refinement level $l$, where level 0 is the training grid,
# and $d^{(l)}$ for the details that level $l$ adds. We want to sample the finest level given the
# initial condition $u_0$, which we know on every grid. Its samples on level $l$ are $u_0^{(l)}$.
#
# A level holds the same information as the level below together with the details. The change of
# variables only subtracts a combination of even samples from each odd one, so its matrix is
# triangular with ones on the diagonal, its determinant is 1, and it leaves probability densities
# unchanged. The product rule of probability then gives
#
# $$ \begin{aligned}
# p(u^{(l)} \mid u_0) = {}& p(u^{(l-1)} \mid u_0) \\
# & \times p(d^{(l)} \mid u^{(l-1)}, u_0).
# \end{aligned} $$
#
# Apply this to its own first factor, down to level 0. What is left is a *base model* on the
# training grid, times one conditional distribution for each level, and we can sample them in turn
# from coarse to fine. So far this is exact, but we have no data for any level above 0. We make two
# assumptions: that a level needs $u_0$ only at its own resolution, and that one conditional
# distribution $q_\theta$ serves all levels, which is *scale invariance*. Then
#
# $$ \begin{aligned}
# p(u^{(l)} \mid u_0) \approx {}& p(u^{(0)} \mid u_0^{(0)}) \\
# & \times \prod_{j=1}^{l} q_\theta(d^{(j)} \mid u^{(j-1)}, u_0^{(j)}).
# \end{aligned} $$
#
# The second assumption also covers $j = 0$, for which we do have data: dropping every other point
# of a training case gives $u^{(-1)}$ and $d^{(0)}$.
#
# Figure 2 shows how far scale invariance holds. Details are *local*: each depends on the samples
# nearby, so a small convolutional network will do, and it runs on a grid of any size. But their
# size is not the same on each level. Once a feature is resolved, its details fall 64-fold with each
# halving (exercise 1). A network that had learnt their size on the training grid would add far too
# much above it.
#
# So we measure each detail in a unit that the coarse samples provide. Their *sixth difference* is
# the difference of neighbours taken six times over, which has the weights
# $(1, -6, 15, -20, 15, -6, 1)$. It vanishes on the same polynomials as the detail does, those of
# degree up to five, and so falls at the same rate. We divide it by 64, the sum of the weights'
# magnitudes, and call its RMS over a few neighbours the *roughness* $\rho$. The network predicts
# $d/\rho$, from inputs that are normalised likewise. Those inputs are bounded, and hence so is the
# output. Where the field is smooth, $\rho$ is tiny, so the predicted detail is too, and the result
# is close to polynomial interpolation.
#
# ## One refinement level, by hand
#
# We first refine in $x$ alone, and predict only the mean of each detail, as $\rho\mu$, where $\mu$
# is the network's output. The network's inputs are six first differences and six sixth differences
# around the midpoint, each group divided by its RMS. They do not change if we add a constant to $u$
# or multiply it by a positive one, so the network sees only the local *shape*. The same multilayer
# perceptron computes $\mu$ at every midpoint, and its loss is the mean squared error
# $\mathbb E\,\langle (d - \rho\mu)^2 \rangle$, averaged over the midpoints (the angle brackets) and
# over a batch of frames.


# %%
def compute_features(samples):
    """The network's 12 inputs at each midpoint, and the roughness there."""
    first = stack_neighbours(np.roll(samples, -1, axis=-1) - samples)
    taps = np.float32([1, -6, 15, -20, 15, -6, 1]) / 64
    sixth = stack_neighbours(stack_neighbours(samples, range(-3, 4)) @ taps)
    slope, roughness = (np.sqrt((v**2).mean(-1, keepdims=True) + 1e-12) for v in (first, sixth))
    return np.concatenate([first / slope, sixth / roughness], axis=-1), roughness[..., 0]


class DetailNetwork(nnx.Module):
    def __init__(self, rngs, width=32):
        self.first = nnx.Linear(12, width, rngs=rngs)
        self.second = nnx.Linear(width, width, rngs=rngs)
        self.output = nnx.Linear(width, 1, kernel_init=nnx.initializers.zeros, rngs=rngs)

    def __call__(self, features, roughness):
        hidden = nnx.gelu(self.second(nnx.gelu(self.first(features))))
        return roughness * self.output(hidden)[..., 0]


def compute_loss(network, inputs, details):
    return jnp.mean((network(*inputs) - details) ** 2)


@nnx.jit
def train_step(network, optimizer, inputs, details):
    loss, gradients = nnx.value_and_grad(compute_loss)(network, inputs, details)
    optimizer.update(network, gradients)
    return loss


adam = optax.adam(optax.cosine_decay_schedule(1e-2, example_steps))


def train_network(states):
    """Train on pairs made by downsampling states, of shape (count, points)."""
    network, rng = DetailNetwork(nnx.Rngs(seed)), np.random.default_rng(seed)
    optimizer = nnx.Optimizer(network, adam, wrt=nnx.Param)
    for _ in range(example_steps):
        batch = states[rng.integers(len(states), size=32)]
        train_step(network, optimizer, compute_features(batch[:, ::2]), compute_details(batch))
    return network


training_states = burgers.generate(128, seed=0).u.values.reshape(-1, burgers.points)
network = train_network(training_states)

# %% [markdown]
# The network has learnt to go from 32 points to 64. We now apply it at resolutions that it has not
# seen: from 64 points to 128, and then to its own output, once for each level.


# %%
def apply_cascade(network, samples, level_count):
    for _ in range(level_count):
        samples = refine_level(samples, np.asarray(network(*compute_features(samples))))
    return samples


final_states = fine.u.values[:, -1]
refined_states = apply_cascade(network, final_states[:, ::factor], rungs)


# %% tags=["remove-input", "nbval-ignore-output"]
def compute_midpoint_errors(u):
    """The MSE of final states on each level from 1, over all points of that level."""
    strides = 2 ** np.arange(rungs)[::-1]
    return [np.mean((u - final_states)[:, ::stride] ** 2) for stride in strides]


example_errors = {"our network": compute_midpoint_errors(refined_states)}
for name in ("cubic spline", "PCHIP"):
    u = interpolate(coarse.u[:, -4:], name, factor)[:, -1]
    example_errors[name] = compute_midpoint_errors(u)
table(
    ["MSE at the last frame", *(f"level {level + 1}" for level in range(rungs))],
    [[name, *(f"{e:.1e}" for e in by_level)] for name, by_level in example_errors.items()],
)
assert np.isfinite(refined_states).all()
assert np.array_equal(refined_states[:, ::factor], final_states[:, ::factor])
assert not standard_run or example_errors["our network"][0] < 0.5 * example_errors["PCHIP"][0]

# %% [markdown]
# From exact samples, a few seconds of training beat both interpolations on a grid that the network
# never saw. Its lead shrinks on the higher levels, for a reason that we come to
# [below](#where-it-fails).
#
# ## The library's cascade
#
# `ftx.SuperResolution` extends this in four ways.
#
# - It refines $x$ and $t$ together, so each coarse point has three details: at the midpoints in
#   $x$, in $t$, and in both. The network is a small one of [gated
#   blocks](07b_autoregressive.ipynb#the-one-step-map) over both axes.
# - It is also conditioned on the details of $u_0$, which are known.
# - It samples. The network predicts a standard deviation $s$ beside the mean $\mu$, and a small
#   diffusion model samples the standardised residual $r$, so that $d = \rho\,(\mu + s\,r)$.
# - It augments the training data. In use, the cascade is conditioned on its own output or the base
#   model's, which have errors. To make it robust to those, we add a little noise to the coarse
#   samples in training, which is *conditioning augmentation* (Ho et al., 2021). The target gets the
#   same noise, interpolated, so the details do not change, and the network learns not to amplify
#   it. A second augmentation, `blur`, is the subject of [a later section](#where-it-fails).

# %% tags=["hide-input"]
plot_diagram(
    {
        "u0": (0, 0, "initial\ncondition $u_0$", "data"),
        "base": (1, 0, "base\nmodel", "learned"),
        "level 0": (2, 0, "$u^{(0)}$", "data"),
        "first": (2.8, 0, "refine", "learned"),
        "level 1": (3.6, 0, "$u^{(1)}$", "data"),
        "second": (4.4, 0, "refine", "learned"),
        "level 2": (5.2, 0, "$u^{(2)}$ ...", "data"),
        "coarse": (0, 2.6, "$u^{(l-1)}$", "data"),
        "features": (1, 2.6, "differences,\nroughness $\\rho$", "fixed"),
        "known": (2.15, 3.7, "details of $u_0^{(l)}$", "data"),
        "network": (2.15, 2.6, "gated CNN:\n$\\mu$, $s$", "learned"),
        "denoiser": (3.25, 2.6, "residual\ndiffusion: $r$", "learned"),
        "noise": (3.25, 3.7, r"noise $\varepsilon$", "data"),
        "details": (4.35, 2.6, "details\n$\\rho\\,(\\mu + s\\,r)$", "fixed"),
        "polynomial": (2.15, 1.5, "six-point interpolation", "fixed"),
        "sum": (4.35, 1.5, "+", "fixed"),
        "fine": (5.2, 1.5, "$u^{(l)}$", "data"),
    },
    [
        ["u0", "base", "level 0", "first", "level 1", "second", "level 2"],
        ["u0", (0, -0.7), (2.8, -0.7), "first"],
        [(2.8, -0.7), (4.4, -0.7), "second"],
        ["coarse", "features", "network", "denoiser", "details", "sum"],
        ["coarse", (0, 1.5), "polynomial", "sum", "fine"],
        ["known", "network"],
        ["noise", "denoiser"],
    ],
)
plt.show()

# %% [markdown]
# > **Figure 3.** The cascade (top), and the inside of one box "refine" (below). All levels share
# > their weights. Blue boxes are learned, and grey ones are fixed.
#
# The loss is that of [residual diffusion](07b_autoregressive.ipynb#residual-diffusion):
#
# $$ \begin{aligned}
# \operatorname{loss}(\theta) &= \mathbb E\,[\,E_\mu + 0.01\,(E_s + E_r)\,], \\
# E_\mu &= \operatorname{rms}(d - \rho\mu), \\
# E_s &= \big\langle \sqrt2\,|d - \rho\mu| / (\rho s) + \ln \rho s \big\rangle, \\
# E_r &= \big\langle (\tilde r - r)^2 / \sigma_\tau^2 \big\rangle,
# \end{aligned} $$
#
# where $\tilde r$ is the denoiser's estimate of $r = (d/\rho - \mu)/s$ at the noise level
# $\sigma_\tau$. Each level has four times the points of the one below, so the whole cascade costs
# at most $1 + \tfrac14 + \tfrac1{16} + \dots = \tfrac43$ times its last level, in proportion to the
# size of the output.
#
# Any model will do as the base, and we take [the autoregressive model](07b_autoregressive). The
# base model and the cascade train separately, and both see only the training grid. (The library
# calls refinement levels `rungs`, and the names of stored cascades begin with "ladder".)


# %%
def get_model(name, settings, problem, steps, batch_size=8, case_count=2048):
    """Load the stored model of this recipe, or else train it."""
    training = ftx.Training(
        steps=round(effort * steps),
        batch_size=batch_size,
        optimizer="soap",
        learning_rate=4e-3,
        decay=2,
        seed=seed,
    )
    recipe = ftx.Recipe(model=settings, problem=problem, cases=case_count, training=training)
    return ftx.cached_model(name, recipe, retrain=retrain, quick=quick)


base_settings = ftx.SteppingWDNO(backbone="gated")
base = get_model("wdno-burgers-fronts", base_settings, burgers, 20000)
cascade = get_model("ladder-burgers-fronts", ftx.SuperResolution(), burgers, 5000)

base_sample = base.predict(u0=example.u0[:, ::factor])
sample = cascade.refine(base_sample, u0=example.u0)
print("trained on", dict(coarse.u[0].sizes), "and refined to", dict(sample.u[0].sizes))

# %% tags=["hide-input"]
curves = {"cascade": sample.u.values, "PCHIP": interpolate(base_sample.u, "PCHIP", factor)}
figure, (profile, *maps) = plt.subplots(1, 3, width_ratios=[4, 3, 3], figsize=(8, 3.2))
plot_front(profile, curves, base_sample.u)
strip = slice(max(front_index - 10 * factor, 0), front_index + 10 * factor)
for ax, (label, u) in zip(maps, curves.items(), strict=True):
    mesh = plots.field(ax, (u[0] - example.u[0])[:, strip], f"error: {label}", limit=0.5)
figure.colorbar(mesh, label="error in u", extend="both")
plt.show()

# %% [markdown]
# > **Figure 4.** The base model's sample (dots), upsampled by the cascade and by PCHIP. Both err
# > only at the front. PCHIP's error recurs each time that the front crosses a cell.
#
# ## Comparison with interpolation and neural operators
#
# The cascade and every interpolation upsample the same output of the base model. The [FNO and the
# WNO](05_wno) need no cascade, since they accept a finer $u_0$ directly. Here each learns the
# one-step map (`frames="steps"`), like the base model, with a relative $L^2$ loss over three
# unrolled steps. They train for about as long as the base model and the cascade together. A cubic
# spline fills in between their frames. Each model is one training run.

# %% tags=["hide-input"]
models = {"burgers-fronts": {"base model": base, "cascade": cascade}}
level_counts = {"burgers-fronts": rungs, "kdv": max(rungs - 1, 1)}
case_counts = {"burgers-fronts": 2048, "kdv": 4096}  # tall solitons are rare
if kdv := problems.get("kdv"):
    models["kdv"] = {
        "base model": get_model("wdno-kdv", base_settings, kdv, 30000, 8, case_counts["kdv"]),
        "cascade": get_model("ladder-kdv", ftx.SuperResolution(), kdv, 5000, batch_size=2),
    }
operators = {
    "FNO": (ftx.FNO(frames="steps"), {"burgers-fronts": 24000, "kdv": 26000}),
    "WNO": (ftx.WNO(frames="steps", width=16, levels=2), {"burgers-fronts": 50000, "kdv": 37000}),
}
for label, (settings, steps) in operators.items() if baselines else ():
    for name, problem in problems.items():
        models[name][label] = get_model(
            f"{label.lower()}-{name}", settings, problem, steps[name], 8, case_counts[name]
        )


def compute_level_errors(u, truth, level_count):
    """The MSE of shape (cases, level_count + 1), without the first frame, which is given."""
    squares = (np.asarray(u) - truth.u.values) ** 2
    strides = 2 ** np.arange(level_count, -1, -1)
    return np.stack([squares[:, s::s, ::s].mean((1, 2)) for s in strides], axis=-1)


def iterate_predictions(name, truth):
    """Yield each method's label, its trajectories on the finest level, and its divergence flags."""
    stride = 2 ** level_counts[name]
    base_output = models[name]["base model"].predict(u0=truth.u0[:, ::stride], check=False)
    output = models[name]["cascade"].refine(base_output, truth, check=False)
    yield "cascade", output.u, output.diverged
    for label in interpolants:
        yield label, interpolate(base_output.u, label, stride), base_output.diverged
    for label in operators if baselines else ():
        output = models[name][label].predict(u0=truth.u0, check=False)
        yield label, interpolate_in_time(output.u.values, "cubic spline", stride), output.diverged


test_sets, errors, diverged = {}, {name: {} for name in problems}, {name: {} for name in problems}
for name, problem in problems.items():
    fine_problem = refine_problem(problem, level_counts[name])
    test_sets[name] = fine if problem is burgers else fine_problem.generate(cases, seed=2)
    for first in range(0, cases, 32):  # in chunks, to limit the memory
        truth = test_sets[name].isel(sample=slice(first, first + 32))
        for label, u, flags in iterate_predictions(name, truth):
            diverged[name].setdefault(label, []).extend(flags.values)
            errors[name].setdefault(label, []).extend(
                compute_level_errors(u, truth, level_counts[name])
            )
    errors[name] = {label: np.array(rows) for label, rows in errors[name].items()}

# %% tags=["remove-input", "nbval-ignore-output"]
error_ratios = {}
for name, by_method in errors.items():
    finest = {label: by_level[:, -1] for label, by_level in by_method.items()}
    best_label = min(interpolants, key=lambda label: finest[label].mean())
    cascade_errors, best_errors = finest["cascade"], finest[best_label]
    table(
        [
            f"{titles[name]}, level {level_counts[name]}",
            "MSE",
            "median",
            "MSE / best interpolation",
        ],
        [
            [
                label,
                f"{e.mean():.2e}",
                f"{np.median(e):.2e}",
                f"{e.mean() / best_errors.mean():.2f}",
            ]
            for label, e in finest.items()
        ],
    )
    error_ratios[name] = cascade_errors.mean() / best_errors.mean()
    others = cascade_errors < cascade_errors.max()
    training_times = ", ".join(
        f"{label} {model.run.seconds - model.run.compile_seconds:.0f} s"
        for label, model in models[name].items()
    )
    say(
        f"The cascade has {error_ratios[name]:.2f} times the MSE of the best interpolation "
        f"({best_label}), and the smaller error in {(cascade_errors < best_errors).mean():.0%} of "
        f"the {cases} cases. Without its worst case, the ratio is "
        f"{cascade_errors[others].sum() / best_errors[others].sum():.2f}. The stored training "
        f"times, on one core: {training_times}."
    )
    report_divergence({label: diverged[name][label] for label in finest if label in models[name]})
    assert not has_default_recipes or np.median(by_method["cascade"][:, 1:], axis=0).max() < 3e-4
assert not standard_run or (error_ratios["burgers-fronts"] < 0.25 and error_ratios["kdv"] < 1)
assert not has_default_recipes or (
    error_ratios["burgers-fronts"] < 0.4 and error_ratios["kdv"] < 1.1
)

# %% [markdown]
# On the fronts the cascade is far ahead of every interpolation, the nonlinear one included. On KdV
# compare the mean with the median: the gain comes from the few cases with tall, fast solitons,
# which the frames undersample in time. In the others the base model's error dominates, and the
# cascade ties with a spline.
#
# The FNO also beats interpolation on the fronts, though by less than the cascade, and it loses on
# KdV. So an operator accepts a finer grid, but that does not make it accurate there. To separate
# the causes of its error, we score it twice at the points of the training grid: once run on that
# grid, and once run on the finest.

# %% tags=["remove-input", "nbval-ignore-output"]
rows = []
for name, truth in test_sets.items():
    samples = downsample(truth, 2 ** level_counts[name])
    for label in operators if baselines else ():
        u = models[name][label].predict(u0=samples.u0, check=False).u
        native_error = compute_level_errors(u, samples, 0).mean()
        transfer_error = errors[name][label][:, 0].mean()
        rows.append([f"{titles[name]}, {label}", f"{native_error:.1e}", f"{transfer_error:.1e}"])
        assert not has_default_recipes or label != "WNO" or transfer_error > native_error
if rows:
    table(["MSE at the training grid's points", "run on that grid", "run on the finest"], rows)

# %% [markdown]
# The only part of an operator that depends on the grid is the projection of its hidden channels on
# the basis functions of its kernel. All other operations act on each point separately. If the
# channels had no modes beyond the training grid's Nyquist mode, the projections on both grids would
# agree, and so would the two columns, as they nearly do for the FNO on KdV, whose error is already
# there on the training grid. But a thin front has such modes, and activation functions generate
# them even from a resolved soliton. On the training grid they are
# [aliased](02_dft_fft.ipynb#aliasing) into the projection, and training fits the weights to that.
# On a finer grid the aliases are gone, and the same weights give a different one-step map. Here
# that costs the WNO so much that it loses to linear interpolation on both problems.
#
# ## Ablations
#
# Which parts of the cascade does its accuracy depend on? An *ablation* removes a part and measures
# the error again. We try three, on the first 16 Burgers cases.
#
# - *No diffusion* is the same cascade with `Sampler(steps=0)`, which sets $r = 0$.
# - The *raw cascade* has the same network, pairs and training, but predicts the new samples
#   themselves, without the polynomial and without the unit $\rho$.
# - *No blur* is trained on pairs made by downsampling alone, on three levels below the training
#   grid, for 4,000 steps in place of 5,000. It thus differs in more than the blur; exercise 3
#   changes the blur alone.

# %%
subset = fine.isel(sample=slice(16))
base_output = base.predict(u0=subset.u0[:, ::factor])
ablations = {"no diffusion": cascade.refine(base_output, subset, sampler=ftx.Sampler(steps=0))}
if baselines:
    raw_settings = ftx.SuperResolution(space="raw")
    no_blur_settings = ftx.SuperResolution(blur=0, rungs=3)
    for label, model in {
        "raw cascade": get_model("ladder-burgers-fronts-raw", raw_settings, burgers, 5000),
        "no blur": get_model("ladder-burgers-fronts-halved", no_blur_settings, burgers, 4000),
    }.items():
        ablations[label] = model.refine(base_output, subset, check=False)

# %% tags=["hide-input"]
ablation_errors = {
    label: errors["burgers-fronts"][label][:16].mean(0) for label in ("cascade", "PCHIP")
} | {
    label: compute_level_errors(output.u, subset, rungs).mean(0)
    for label, output in ablations.items()
}
figure, (left, right) = plt.subplots(1, 2, width_ratios=[4, 3])
colors = dict(zip(ablation_errors, plt.rcParams["axes.prop_cycle"].by_key()["color"], strict=False))
for label, by_level in ablation_errors.items():
    left.semilogy(by_level, "o-", color=colors[label], label=label)
left.set(xlabel="refinement level", ylabel="MSE", xticks=range(rungs + 1))
left.legend(loc="lower right", ncols=2, handlelength=1, columnspacing=1, fontsize="small")
curves = {"cascade": sample.u}
if baselines:
    curves["no blur"] = ablations["no blur"].u[example_indices]
right.set_prop_cycle(color=[colors[label] for label in curves])
plot_front(right, curves, base_sample.u, cell_count=2)
plt.show()

# %% [markdown]
# > **Figure 5.** The error on each level (left), where level 0 is the base model's. Without blur
# > augmentation, the cascade goes on sharpening a front that is already resolved (right).

# %% tags=["remove-input", "nbval-ignore-output"]
ablation_ratios = {
    label: ablation_errors[label][-1] / ablation_errors["cascade"][-1] for label in ablations
}
say(
    "The MSE on the finest level, relative to the whole cascade's: "
    + "; ".join(f"{label}, {ratio:.2f}" for label, ratio in ablation_ratios.items())
    + "."
)
assert not standard_run or ablation_ratios["no diffusion"] < 1
if baselines:
    assert not has_default_recipes or min(map(ablation_ratios.get, ("raw cascade", "no blur"))) > 3

# %% [markdown]
# The accuracy is that of the predicted mean: diffusion *raises* the squared error, as any sampling
# must (exercise 2). Its purpose is to give different plausible details with each seed, where the
# coarse samples do not determine them. The raw cascade gets worse with every level, since it adds
# details of the size that it learnt. It lacks both the polynomial and the local unit, so this shows
# that residual learning and scale normalisation matter together, and not how much is due to the
# wavelet alone.
#
# KdV tests the same point on a resolved field, whose true details decay much faster from level to
# level (Figure 2). We upsample the exact samples of the first four cases, so that the base model's
# error does not hide the cascades' own.

# %% tags=["hide-input", "nbval-ignore-output"]
if baselines and kdv:
    level_count, kdv_subset = level_counts["kdv"], test_sets["kdv"].isel(sample=slice(4))
    kdv_samples, kdv_errors = downsample(kdv_subset, 2**level_count), {}
    for label, model in {
        "cascade": models["kdv"]["cascade"],
        "raw cascade": get_model("ladder-kdv-raw", raw_settings, kdv, 5000, batch_size=2),
    }.items():
        u = model.refine(kdv_samples, kdv_subset, check=False).u
        kdv_errors[label] = compute_level_errors(u, kdv_subset, level_count).mean(0)[1:]
    table(
        ["MSE on KdV", *(f"level {level + 1}" for level in range(level_count))],
        [[label, *(f"{e:.1e}" for e in by_level)] for label, by_level in kdv_errors.items()],
    )
    assert not has_default_recipes or kdv_errors["raw cascade"][-1] > 3 * kdv_errors["cascade"][-1]

# %% [markdown]
# The cascade's error hardly changes from the first level to the second, since what it adds shrinks
# with $\rho$. The raw cascade must reproduce the interpolation with its weights. The error of doing
# so does not shrink with the true details, and it accumulates over the levels.
#
# ## Where it fails
#
# The cascade rests on scale invariance, and for a front that assumption is false. Its width is
# fixed by the viscosity, so on each level it spans twice as many points. Below the training grid, a
# strong front is always far thinner than a cell. A network that has seen nothing else treats all
# such fronts as jumps, and sharpens them on every level. That is the failure on the right of
# Figure 5, and the network that we trained by hand shares it.
#
# The remedy, *blur augmentation*, needs no fine solution either. Before we downsample a training
# case, we blur it in space, by a random width of up to about two points. The pairs then hold fronts
# of many widths, and the network learns to infer a front's width from the samples beside it, and to
# preserve it (exercise 3).
#
# The general limit remains. No cascade can know of physics that first appears below the training
# grid's spacing. If a front hid ripples there, we would get a clean front, with no warning.

# %% tags=["remove-cell", "nbval-ignore-output"]
for name, ratio in error_ratios.items():
    task = f"{titles[name]}, {2 ** level_counts[name]} times finer"
    headline(task, "the cascade's MSE / the best interpolation's", f"{ratio:.2f}")

# %% [markdown]
# ## Summary
#
# - To refine a grid is to supply wavelet details. Polynomial interpolation sets them to zero, and a
#   cascade predicts them, one level at a time, from the level below.
# - In units of the local roughness, details have a similar size on every level, so one small
#   network serves all, and it can train on downsampled data.
# - Downsampling shows only features that are sharper than those on the finer levels. Blur
#   augmentation supplies the others.
# - A cascade helps where the grid fails to resolve a feature. Elsewhere, interpolation does as
#   well. Its accuracy comes from the predicted mean, and not from diffusion.
# - A neural operator runs on any grid, but may depend on the aliasing of its training grid.
#
# So far we have only predicted flows. The next chapter [controls them](10_control).
#
# ## Exercises
#
# **1.** Show that the details of a smooth function fall 64-fold from one level to the next, and
# find the constant in $d \approx C\,h^6\,\partial_x^6 u$, where $h$ is the coarse spacing.
#
# :::{dropdown} Solution
# The error at $x$ of the polynomial through six nodes $x_j$ is
# $\partial_x^6 u(\xi)\,\prod_j (x - x_j)/6!$, for some $\xi$ between them. At the midpoint the
# distances are $\pm h/2$, $\pm 3h/2$ and $\pm 5h/2$, whose product is $-225\,h^6/64$. So
# $C = -225/(64 \cdot 720) = -5/1024$, and halving $h$ divides $d$ by $2^6 = 64$. The sixth
# difference is about $h^6\,\partial_x^6 u$, which is why it is a suitable unit. The code checks $C$
# on $\sin x$, whose sixth derivative is $-\sin x$.
# :::

# %% mystnb={"code_prompt_show": "Show the solution's code"} tags=["hide-cell"]
for point_count in (32, 64, 128):
    x = 2 * np.pi * np.arange(point_count) / point_count
    constant = compute_details(np.sin(x))[3] / (-np.sin(x[7]) * x[2] ** 6)
    print(f"{point_count:3} points: 1024 C = {1024 * constant:.2f}")

# %% [markdown]
# **2.** Suppose that $q_\theta$ is the exact conditional distribution of a detail, with the
# variance $\sigma^2$. What is the expected squared error of its mean, of one sample, and of the
# mean of $m$ samples?
#
# :::{dropdown} Solution
# The true detail $d$ and a sample $\tilde d$ are independent given the coarse level, and have the
# same mean $\bar d$. So the mean has the error $\mathbb E\,(d - \bar d)^2 = \sigma^2$. For a sample
# the cross term vanishes in
#
# $$ \mathbb E\,\big[(\tilde d - \bar d) - (d - \bar d)\big]^2 = 2\sigma^2. $$
#
# Averaging $m$ samples divides only the first variance by $m$, which gives $(1 + 1/m)\,\sigma^2$.
# Even a perfect sampler thus has twice the MSE of its mean. Our measured factor is smaller, so our
# samples vary less than the errors do. One reason is the base model's error, which they all share.
# :::
#
# **3.** Add blur augmentation to the network that we trained by hand: convolve each training state
# with a Gaussian of a random width. How does the error on the finest level change?
#
# :::{dropdown} Solution
# By [the convolution theorem](02_dft_fft.ipynb#convolution), a Gaussian of width $b$ multiplies the
# mode of wavenumber $k$ by $e^{-b^2 k^2/2}$. We take $b$ as 1.5 points times the square of a
# uniform number, so that many fronts stay sharp. The error falls, because the higher levels now
# resemble some of the training pairs.
# :::

# %% mystnb={"code_prompt_show": "Show the solution's code"} tags=["hide-cell"]
widths = 1.5 * np.random.default_rng(seed).uniform(size=(len(training_states), 1)) ** 2
wavenumbers = 2 * np.pi * np.fft.rfftfreq(burgers.points)
spectra = np.fft.rfft(training_states) * np.exp(-((widths * wavenumbers) ** 2) / 2)
blur_network = train_network(np.fft.irfft(spectra).astype(np.float32))
for label, model in {"without blur": network, "with blur": blur_network}.items():
    u = apply_cascade(model, final_states[:, ::factor], rungs)
    print(f"{label}: MSE {np.mean((u - final_states) ** 2):.1e}")

# %% [markdown]
# **4.** Prove that the hand-built cascade $F$ satisfies $F(a u + b) = a F(u) + b$ for $a > 0$,
# whatever its weights are. Then make it satisfy this for $a < 0$ too.
#
# :::{dropdown} Solution
# Differences do not see $b$, and are multiplied by $a$, as is their RMS. So the features are
# unchanged (apart from the $10^{-12}$ under the root), and $\rho\mu$ is multiplied by $a$. The
# interpolation weights add up to one, so the polynomial part becomes $a$ times itself plus $b$. For
# $a < 0$ the features $y$ change sign while $\rho$ stays positive, so we need $\mu$ to be an odd
# function. We can enforce that by taking $\tfrac12\,[\mu(y) - \mu(-y)]$. The network must then be
# trained in this form, since Burgers' fronts all fall from left to right, and $\mu(-y)$ has seen no
# data.
# :::


# %% mystnb={"code_prompt_show": "Show the solution's code"} tags=["hide-cell"]
def predict_odd_details(features, roughness):
    return (network(features, roughness) - network(-features, roughness)) / 2


samples = final_states[:, ::factor]
for label, model in {"original": network, "odd": predict_odd_details}.items():
    for a in (2, -2):
        difference = apply_cascade(model, a * samples + 1, 1) - a * apply_cascade(model, samples, 1)
        print(f"{label}, a = {a:2}: equivariant: {np.allclose(difference, 1, atol=1e-4)}")

# %% [markdown]
# ## Further reading
#
# Cascades come from image generation, where Ho et al. (2021) train a separate model for each
# resolution, with data at every one. Guth et al. (2022) factorise a distribution into conditionals
# of wavelet details, as we did, and show that each then needs the same number of sampler steps. Our
# cascade differs from that of Hu et al. (2024) in its wavelet, its normalisation and its training
# pairs; [the appendix](99_sources) lists the differences.
#
# Where the equation is known, PINO (Li et al., 2021) attains a finer grid by imposing the residual
# there, and needs no scale invariance. DeepONet and transformer operators, which
# [chapter 5](05_wno.ipynb#further-reading) introduces, can be evaluated at any point, also of an
# irregular mesh, where our nested grids do not exist. As with the FNO, that makes them defined
# between the training points, but not necessarily accurate there.
#
# ## References
#
# - P. Hu et al., "Wavelet Diffusion Neural Operator", arXiv:2412.04833 (2024).
# - G. Deslauriers and S. Dubuc, "Symmetric iterative interpolation processes", *Constructive
#   Approximation* 5 (1989).
# - J. Ho et al., "Cascaded Diffusion Models for High Fidelity Image Generation", arXiv:2106.15282
#   (2021).
# - F. Guth, S. Coste, V. De Bortoli and S. Mallat, "Wavelet Score-Based Generative Modeling",
#   arXiv:2208.05003 (2022).
# - Z. Li et al., "Physics-Informed Neural Operator for Learning Partial Differential Equations",
#   arXiv:2111.03794 (2021).
