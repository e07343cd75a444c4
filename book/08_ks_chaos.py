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
# # 8. Chaos and probabilistic forecasts
#
# If two states that no instrument could tell apart have different futures, what is left to predict?
#
# A great deal: the near future as a single trajectory, the middle future as a probability
# distribution, and the far future as statistics. In this chapter we measure where each of these
# ends for the Kuramoto-Sivashinsky equation, and test one model on all three. Its accuracy comes
# from a recurrent network, and its estimate of uncertainty from a diffusion model. We derive and
# implement the scores of a probabilistic forecast, and use them to ask whether sampling does better
# than an error bar around a deterministic forecast.
#
# The chapter runs in about three minutes on one CPU core, from stored weights. Training its four
# models again takes about 25 minutes. The text describes the default parameters. Each run
# computes the measured numbers, except for the training times and one table that is marked as
# stored.

# %% tags=["parameters"]
length = 32.0  # of the periodic domain, in units of pi
noise = 0.2  # standard deviation of the sensors' errors
steps = 12000  # training steps of each model
seed = 0  # of the training runs
cases = 128  # test cases, and validation cases; the long rollouts take a quarter as many
baselines = True  # False skips the two short training runs
retrain = False  # True ignores all stored results
quick = False  # True runs everything at a tiny size

# %%
from dataclasses import replace

import jax
import matplotlib.pyplot as plt
import numpy as np
import xarray as xr
from scipy.optimize import brentq, minimize
from scipy.stats import norm

import ftxlib as ftx
from ftxlib import metrics, plots
from ftxlib.notebook import has_default_parameters, headline, plot_diagram, say, table

# %% tags=["remove-cell"]
plots.use_style()
standard_run = has_default_parameters("08_ks_chaos", globals())
has_default_recipes = has_default_parameters("08_ks_chaos", globals(), ignore=["cases"])

# %% [markdown]
# ## The Kuramoto-Sivashinsky equation
#
# A flat flame front wrinkles, and so does a layer of water that runs down a slope. The gradient $u$
# of such a front obeys the equation of Kuramoto and Sivashinsky (KS),
#
# $$ u_t + u\,u_x + u_{xx} + u_{xxxx} = 0, $$
#
# here on a periodic domain of length $L = 32\pi$. Its nonlinearity is that of Burgers' equation.
# Its [symbol](03_spectral_solver.ipynb#the-symbol) is $k^2 - k^4$: the second derivative has the
# opposite sign to diffusion, so every wave with $0 < |k| < 1$ grows. Mode $m$ has $k = 2\pi m/L$,
# so those are the modes below 16, and the fourth derivative damps the higher ones. The nonlinearity
# transfers energy from the growing waves to the damped ones, so the solution stays bounded but
# never becomes steady. From almost any initial condition with mean zero it approaches the same set
# of states, the *attractor*. There it consists of about eleven *cells*, each a crest and a trough,
# which split and merge for ever.
#
# We solve on 256 points with $\Delta t = 0.05$. Each case begins as a random Fourier series, and
# we discard its first 40 time units, so that the initial condition lies near the attractor.

# %%
problem = ftx.problems.ks(length=length * np.pi)

# %% tags=["remove-cell", "quick"]
if quick:
    problem, cases, baselines = replace(problem, frames=8), 4, False

# %% [markdown]
# Let us solve from two initial conditions that differ by a millionth.

# %%
grid, times = problem.grid, np.arange(201.0)
u0 = problem.initial_states(1, seed=2)[0]
perturbation = 1e-6 * ftx.states.fourier_series(grid, 1, modes=16, decay=0, peak=1)[0]
solution_pair = problem.solve(np.stack([u0, u0 + perturbation]), times)
print(f"standard deviation of u: {solution_pair[0, :100].std():.2f}")

# %% tags=["hide-input"]
original, perturbed = (xr.DataArray(u, {"time": times, "x": grid.x}) for u in solution_pair)
panels = {"solution": original, "perturbed solution": perturbed, "difference": perturbed - original}
figure, axes = plt.subplots(1, 3, figsize=(8, 3.6), sharey=True)
for ax, (title, panel) in zip(axes, panels.items(), strict=True):
    mesh = plots.field(ax, panel, title, limit=3)
    ax.label_outer()
figure.colorbar(mesh, label="u")
plt.show()

# %% [markdown]
# > **Figure 1.** Sensitive dependence on the initial condition. The two solutions agree for a long
# > time, and then separate, at first in a few regions. Afterwards they differ in every detail, but
# > have the same statistics.
#
# ## The Lyapunov exponent and the predictability horizon
#
# A small difference $\delta$ between two solutions obeys the equation linearised about $u$,
#
# $$ \delta_t + (u\,\delta)_x + \delta_{xx} + \delta_{xxxx} = 0. $$
#
# Because this is linear, each interval of time multiplies $\|\delta\|$ by a factor that does not
# depend on its size. The logarithms of those factors add, and their mean rate
#
# $$ \lambda = \lim_{t \to \infty} \frac1t \ln \frac{\|\delta(t)\|}{\|\delta(0)\|} $$
#
# is the *largest Lyapunov exponent*. Bounded dynamics with $\lambda > 0$ are *chaotic*, and
# $1/\lambda$ is their *Lyapunov time*. To measure it we follow a pair of nearby states (Benettin et
# al., 1980). Their difference must stay small for the linearisation to hold, so after each interval
# we record its growth and scale it back. It needs some time to align with the direction that grows
# fastest, so we omit the first five intervals from the mean.


# %%
def measure_growth_rates(states, interval_count, interval=10.0, distance=1e-7):
    """Return the growth rates (interval, case) of a perturbation whose norm is `distance`."""
    direction, rates = np.random.default_rng(0).normal(size=states.shape), []
    for _ in range(interval_count):
        direction /= np.linalg.norm(direction, axis=-1, keepdims=True)
        pair = np.stack([states, states + distance * direction])
        states, perturbed_states = problem.solve(pair, np.array([0, interval]))[:, :, -1]
        direction = (perturbed_states - states) / distance
        rates.append(np.log(np.linalg.norm(direction, axis=-1)) / interval)
    return np.array(rates)


subset_count = max(cases // 4, 2)
states = problem.initial_states(subset_count, seed=3)
growth_rates = measure_growth_rates(states, interval_count=20)
case_exponents = growth_rates[5:].mean(0)
exponent, standard_error = case_exponents.mean(), case_exponents.std(ddof=1) / subset_count**0.5
print(f"exponent {exponent:.3f} +- {standard_error:.3f}, Lyapunov time {1 / exponent:.1f}")

# %% [markdown]
# A distance of $10^{-7}$ stands in for an infinitesimal one. The library's solver is written in
# JAX, so forward-mode automatic differentiation (`jax.jvp`) solves the linearised equation for us,
# and checks the first interval.

# %%
direction = np.random.default_rng(0).normal(size=states.shape)[0]
with jax.enable_x64(True):
    _, tangent = jax.jvp(
        lambda u: ftx.solve(problem.equation, grid, u, [0, 10], dt=problem.dt)[-1],
        (states[0],),
        (direction / np.linalg.norm(direction),),
    )
tangent_rate = np.log(np.linalg.norm(tangent)) / 10
print(f"finite difference: {growth_rates[0, 0]:.5f}, derivative: {tangent_rate:.5f}")

# %% tags=["remove-cell"]
assert abs(growth_rates[0, 0] - tangent_rate) < 1e-5
assert not standard_run or 0.08 < exponent < 0.1

# %% [markdown]
# An initial error $E_0$ therefore grows to about $E_0\,e^{\lambda t}$, and exceeds a tolerance $E$
# at the *predictability horizon*
#
# $$ T \approx \frac{1}{\lambda}\,\ln\frac{E}{E_0}. $$
#
# Because of the logarithm, ten times the precision gains only $\ln 10 = 2.3$ Lyapunov times.
#
# Our learning task is to map $u_0$ to a *window* of 32 frames up to $t = 16$, on every fourth of
# the solver's points. Those 64 points omit the shortest waves, which is an initial error that every
# model inherits. To see what it costs, we give the solver itself only those points, interpolated by
# their Fourier series.


# %%
def generate_trajectories(case_count, window_count, seed):
    """Return true trajectories (sample, time, x) that last for `window_count` windows."""
    frame_count = window_count * (problem.frames - 1) + 1
    longer_problem = replace(problem, frames=frame_count, end_time=window_count * problem.end_time)
    return longer_problem.generate(case_count, seed).u


def solve_from_coarse_grid(truth):
    """Return the solver's forecast from the first frame of `truth`, in the same shape."""
    fine_u0 = ftx.resample(truth[:, 0], x=problem.points).values
    return truth.copy(data=problem.solve(fine_u0, truth.time.values)[..., :: problem.stride])


test = generate_trajectories(cases, window_count=3, seed=2)
first_window = test[:, : problem.frames]
long_window_count = 24
long_truth = generate_trajectories(subset_count, long_window_count, seed=2)
solver_window, solver_rollout = map(solve_from_coarse_grid, (first_window, long_truth))

# %% tags=["remove-input"]
solver_error = float(metrics.rel_l2(solver_window, first_window).mean(skipna=False))
solver_curve = metrics.rel_l2(solver_rollout, long_truth, per_frame=True)
horizon = float(long_truth.time[np.argmax(solver_curve.mean("sample", skipna=False).values > 0.5)])
say(
    f"The relative error of that forecast passes 50% at $t = {horizon:.0f}$, or "
    f"{horizon * exponent:.1f} Lyapunov times. To predict further from these points, a method "
    "would have to infer the waves that they omit. One window, however, lasts only "
    f"{problem.end_time * exponent:.1f} Lyapunov times, and over it the solver's error is "
    f"{solver_error:.2%}. If a model has a much larger error there, chaos is not the cause."
)

# %% [markdown]
# ## A recurrent predictor with residual diffusion
#
# The task is nevertheless hard for [the WDNO](07_wdno), because the last frame results from many
# nonlinear interactions, one after another. A U-Net that generates all frames at once can compose
# only as many operations as it has layers, and must represent both the short evolution to an early
# frame and the long one to a late frame. ([The appendix](99_sources) examines such a failure.)
#
# But the equation is *autonomous*: the same map advances the state at all times. [The
# autoregressive model](07b_autoregressive) builds that in by applying one network to its own last
# frame. A *recurrent* network also shares its weights between time steps, but passes on a *hidden
# state* $v$ in place of the frame, here 32 channels at each position. Those can hold what the 64
# points do not, such as an estimate of the omitted waves. It is trained on whole windows, by
# backpropagation through all its steps, which is unrolled training at full length.
#
# As in the WDNO, the target is the trajectory's wavelet coefficients $c$, each divided by the scale
# $S$ of its subband, so that $S c = \mathcal W u$. One level of the transform in $t$ and $x$ turns
# $32 \times 64$ values into $16 \times 32$ positions with four subbands as channels. It uses the
# Haar wavelet in $t$ and `bior2.4` in $x$, and each of the 16 *rows* stands for two frames. The
# condition $a$ is the same transform of $u_0$, repeated in time. A convolution of its first row
# initialises $v$. Each of 16 steps then applies two *gated blocks*,
#
# $$ v \;\leftarrow\; v + 0.3\,W_3 * \operatorname{clip}\big(\operatorname{silu}(W_1 * v)\,
# (W_2 * v)\big), $$
#
# where each $W*$ is a periodic convolution over three neighbours in $x$, and
# $\operatorname{silu}(y) = y/(1 + e^{-y})$ is a smooth ramp. The product lets a block form terms
# like $u\,u_x$ directly, and the soft limit $\operatorname{clip}(y) = 4\tanh(y/4)$ bounds each
# update. A linear map of the step's row of $a$ is added to the input of the first block. After each
# step, one more convolution of $v$ gives that row of $\mu$, the predicted mean of $c$. We call this
# network the *recurrent predictor*. A second one, with eight channels and one block, reads $a$ and
# $\mu$ and predicts a standard deviation $s$ for each coefficient.
#
# The diffusion model then samples only the *standardised residual*
#
# $$ r = \frac{c - \mu}{s}, \qquad\text{so that}\qquad c = \mu + s\,r. $$
#
# Whether the outcome is nearly certain or not, $r$ has a size of about 1, so the errors of the
# denoiser, a small U-Net, are scaled down by $s$. What it adds to $\mu$ and $s$ is *correlation*: a
# cell that is displaced is displaced as a whole, and stays so. This division of work is called
# *residual diffusion* (Mardani et al., 2023). We call the three networks together the *recurrent
# model*. It is not the WDNO of Hu et al. (2024), although the library builds it with
# `WDNO.marching`.

# %% tags=["hide-input"]
plot_diagram(
    {
        "u0": (0, 0, "initial\ncondition $u_0$", "data"),
        "transform": (0, 1.2, "repeat in time,\n$S^{-1}\\mathcal{W}$", "fixed"),
        "mean": (1.4, 1.2, "recurrent predictor:\ntwo gated blocks", "learned"),
        "mu": (2.6, 1.2, r"mean $\mu$", "data"),
        "std": (1.4, 2.4, "small recurrent\nnetwork", "learned"),
        "s": (2.6, 2.4, "standard\ndeviation $s$", "data"),
        "noise": (0, 3.6, r"noise $\varepsilon$", "data"),
        "denoiser": (1.4, 3.6, "U-Net denoiser,\n10 sampler steps", "learned"),
        "r": (2.6, 3.6, "residual $r$", "data"),
        "sum": (3.7, 2.4, r"$c = \mu + s\,r$", "fixed"),
        "inverse": (4.6, 2.4, r"$\mathcal{W}^{-1} S$", "fixed"),
        "u": (4.6, 3.6, "trajectory\n$\\tilde u(t, x)$", "data"),
        "state": (0.95, 0, "hidden\nstate $v$", "data"),
        "next": (1.95, 0, "updated $v$,\n16 times", "data"),
    },
    [
        ["u0", "transform", "mean", "mu", (3.7, 1.2), "sum", "inverse", "u"],
        ["state", "mean", "next", "state"],
        ["mean", "std", "s", "sum"],
        ["transform", (0, 2.4), "std", "denoiser"],
        ["noise", "denoiser", "r", (3.7, 3.6), "sum"],
    ],
)
plt.show()

# %% [markdown]
# > **Figure 2.** The recurrent model. Blue boxes have weights. Each network is conditioned on the
# > transformed initial condition, and on the outputs of the networks above it. With $r = 0$ the
# > model reduces to the recurrent predictor.
#
# The three networks train together, each on one term of the loss:
#
# $$ \begin{aligned}
# \operatorname{loss}(\theta) &= \mathbb E\,[\,E_\mu + 0.01\,(E_s + E_r)\,], \\
# E_\mu &= \operatorname{rms}\,\mathcal W^{-1} S\,(c - \mu), \\
# E_s &= \big\langle \sqrt2\,|c - \mu| / s + \ln s \big\rangle, \\
# E_r &= \big\langle (\tilde r - r)^2 / \sigma_\tau^2 \big\rangle.
# \end{aligned} $$
#
# Angle brackets are means over one case's coefficients. The first term is the error of the mean,
# measured on the field. The second is, up to a constant, the negative log-likelihood of a Laplace
# distribution, whose density is $e^{-\sqrt2\,|c - \mu|/s}/(\sqrt2\,s)$ and whose standard deviation
# is $s$. Like the errors, it has heavier tails than a normal distribution. The derivative of the
# expected $E_s$ with respect to $s$ vanishes at $s = \sqrt2\,\mathbb E\,|c - \mu|$, so $s$ learns
# the size of the error. In the third, $\tilde r$ is the U-Net's estimate of $r$ from the noisy copy
# $r_\tau = \alpha_\tau r + \sigma_\tau\varepsilon$, at a random diffusion time $\tau$.
#
# That term is the loss of [$v$-prediction](07_wdno.ipynb#what-the-network-predicts), whose $v$ is
# unrelated to the hidden state. The U-Net's target is $\alpha_\tau\varepsilon - \sigma_\tau r$, and
# $r$ equals $\alpha_\tau r_\tau$ minus $\sigma_\tau$ times that target. The error of its output is
# therefore $(r - \tilde r)/\sigma_\tau$. A *stop-gradient* treats $\mu$ as a constant in $E_s$, and
# both $\mu$ and $s$ as constants in $E_r$. Without it they could change so as to make $r$ easy to
# denoise, at the cost of accuracy.
#
# A few rare states cause most of the squared error, and the samples vary too little on those
# states. We therefore multiply the sampler's noise by a *temperature* of 1.15, chosen on validation
# cases, which is known as *ensemble inflation*.
#
# Two baselines show what the diffusion contributes. `Sampler(steps=0)` skips it, and returns $\mu$.
# The *regression* is the same three networks, trained for as many steps, but its U-Net's input
# holds no information on $r$ beyond the condition. It therefore learns the conditional mean of $r$,
# a deterministic correction of $\mu$. Each model trains on 2,048 trajectories.


# %%
def load_model(name, settings, task, **options):
    """Load the stored model of this recipe, or train it if there is none."""
    training = ftx.Training(steps=steps, seed=seed)
    recipe = ftx.Recipe(model=settings, problem=task, training=training, **options)
    return ftx.cached_model(name, recipe, retrain=retrain, quick=quick)


sampler = ftx.Sampler(steps=10, method="multistep", spacing=1, temperature=1.15)
settings = ftx.WDNO.marching(sampler=sampler)  # the recurrent model
model = load_model("wdno-ks", settings, problem)
regression = load_model("wdno-ks-regression", settings.regression(), problem)

test_u0 = first_window.values[:, 0]
predictions = {
    "recurrent model": model.predict(u0=test_u0).u,
    "recurrent predictor": model.predict(u0=test_u0, sampler=ftx.Sampler(steps=0)).u,
    "regression": regression.predict(u0=test_u0).u,
}


# %% tags=["hide-input"]
def compute_power_ratio(u):
    """Return the power of modes 1 to 24 over the truth's, in the second half of the window."""
    predicted_power, true_power = (
        metrics.spectrum(field[:, problem.frames // 2 :]).mean(("sample", "time"), skipna=False)
        for field in (u, first_window)
    )
    return predicted_power.values[1:25] / true_power.values[1:25]


window_forecasts = predictions | {"solver from 64 points": solver_window}
errors = {
    label: float(metrics.rel_l2(u, first_window.values).mean(skipna=False))
    for label, u in window_forecasts.items()
}
power_ratios = {label: compute_power_ratio(u) for label, u in window_forecasts.items()}
power_ranges = {label: f"{r.min():.3f} to {r.max():.3f}" for label, r in power_ratios.items()}
table(
    ["forecast", "rel. L2", "power of modes 1 to 24 / truth"],
    [[label, f"{error:.2%}", power_ranges[label]] for label, error in errors.items()],
)
say(
    f"> **Table 1.** One window of {cases} test cases, with one sample of the recurrent model for "
    f"each. The power is that of the window's second half. The model has {model.parameters:,} "
    f"parameters, and trained in {model.run.seconds / 60:.1f} minutes on a "
    f"{model.run.backend.upper()}; the regression took {regression.run.seconds / 60:.1f}."
)
figure = plots.compare(first_window.values, {n: predictions[n] for n in list(predictions)[:2]})
figure.axes[0].set_xticks(np.arange(0, problem.length, 25))
plt.show()
assert not standard_run or errors["recurrent model"] < 0.02
assert not standard_run or abs(power_ratios["recurrent model"] - 1).max() < 0.05

# %% [markdown]
# > **Figure 3.** The first test case, with diffusion (top) and without (bottom). Note the scales of
# > the error maps.
#
# The accuracy is the recurrent predictor's, and is close to the solver's from the same points.
# Sampling increases the error, as it must: a sample's deviation from the mean is independent of the
# truth's, so their variances add. If the two are equal, the error grows by a factor of $\sqrt2$.
# Two short training runs compare the architecture with the WDNO.

# %% tags=["hide-input"]
short_runs = {
    "unet": ("WDNO", ftx.WDNO(), ftx.Training(steps=3000)),
    "marching": ("recurrent model", settings, ftx.Training(steps=3000, learning_rate=8e-3)),
}
rows = []
for key, (label, variant, training) in short_runs.items() if baselines else ():
    recipe = ftx.Recipe(model=variant, problem=problem, training=training)
    stored = ftx.cached_scores(f"wdno-ks-short-{key}", recipe, seed=1, retrain=retrain)
    seconds = stored.run.seconds - stored.run.compile_seconds
    costs = [f"{stored.parameters:,}", training.learning_rate, f"{seconds:.0f}"]
    rows.append([label, *costs, f"{stored.rel_l2['u']:.1%}"])
if rows:
    table(["model", "parameters", "learning rate", "training (s)", "rel. L2"], rows)

# %% [markdown]
# > **Table 2.** Stored scores after 3,000 steps, for one seed each, on 128 validation cases.
# > `retrain=True` computes them again.
#
# The gap suggests that sharing weights in time matters. It does not isolate that cause, since the
# recurrent model also had a higher learning rate and more time.
#
# ## Past the horizon: long-time statistics
#
# To forecast beyond one window we restart the model from its own last frame, an autoregressive
# rollout whose step is a whole window. The argument `frames=` of `predict` does the same. With
# `check=False`, `predict` returns a sample that has diverged instead of raising an error.


# %%
def roll_out(model, u0, window_count):
    """Return forecasts (..., time, x) from states `u0` (..., x), which are their first frames."""
    windows = [u0.reshape(-1, 1, u0.shape[-1])]
    for index in range(window_count):
        output = model.predict(u0=windows[-1][:, -1], seed=1 + index, batch_size=32, check=False)
        windows.append(output.u.values[:, 1:])
    return np.concatenate(windows, axis=1).reshape(*u0.shape[:-1], -1, u0.shape[-1])


rollouts = {
    name: long_truth.copy(data=roll_out(forecaster, long_truth.values[:, 0], long_window_count))
    for name, forecaster in {"recurrent model": model, "regression": regression}.items()
}
rollouts["solver from 64 points"] = solver_rollout

# %% [markdown]
# After ten Lyapunov times no forecast resembles the truth. Two independent fields with mean zero
# and equal variance have $\mathbb E\,\|\tilde u - u\|^2 = 2\,\mathbb E\,\|u\|^2$, so the relative
# error saturates near $\sqrt2$, and no longer tells a good model from a bad one. What we can still
# test is whether the model visits the attractor's states as often as the equation does, that is,
# whether it has the right *invariant measure*. We compare statistics of that measure, averaged over
# the cases and over the last 17 of the 24 windows. A finite average has a sampling error, and the
# solver's own forecast, put through the same test, gives a rough estimate of its size.

# %% tags=["hide-input", "nbval-ignore-output"]
late_frames = {"time": slice(7 * (problem.frames - 1), None, 4)}
late_truth = long_truth[late_frames]
late_rollouts = {label: u[late_frames] for label, u in rollouts.items()}


def compute_band_powers(u):
    """Return the mean power in modes 1 to 4, 5 to 8, ..., 21 to 24."""
    power = metrics.spectrum(u).mean(("sample", "time"), skipna=False)
    return power.values[1:25].reshape(-1, 4).sum(1)


band_errors, std_errors = {}, {}
for label, u in late_rollouts.items():
    band_errors[label] = compute_band_powers(u) / compute_band_powers(late_truth) - 1
    std_errors[label] = u.values.std() / late_truth.values.std() - 1
table(
    ["forecast", *(f"modes {m}-{m + 3}" for m in range(1, 25, 4)), "std"],
    [[n, *(f"{v:+.1%}" for v in [*band_errors[n], std_errors[n]])] for n in rollouts],
)
band_error, std_error = abs(band_errors["recurrent model"]).max(), std_errors["recurrent model"]
assert not standard_run or (band_error < 0.1 and abs(std_error) < 0.02)
if has_default_recipes:  # the tolerances include the sampling error of fewer cases
    assert band_error < 0.1 + 1 / cases**0.5
    assert abs(std_error) < 0.02 + 0.2 / cases**0.5

# %% [markdown]
# > **Table 3.** Relative errors of the power in six bands of modes, and of the standard deviation
# > of $u$, past the horizon.

# %% tags=["hide-input"]
figure, ((growth_ax, power_ax), (structure_ax, density_ax)) = plt.subplots(2, 2, figsize=(8, 5.6))
early_frames = {"time": slice(1, 7 * (problem.frames - 1))}
for label, u in rollouts.items():
    error = metrics.rel_l2(u[early_frames], long_truth[early_frames], per_frame=True)
    growth_ax.semilogy(error.time * exponent, 100 * error.mean("sample", skipna=False), label=label)
growth_ax.semilogy([1, 5], 0.1 * np.exp([1, 5]), "k:", label=r"$e^{\lambda t}$")
growth_ax.set(xlabel="lead time (Lyapunov times)", ylabel="rel. L2 (%)")
growth_ax.legend(loc="lower right")
plots.plain_ticks(growth_ax)
plots.spectra(late_truth, late_rollouts, power_ax).legend(loc="lower left")
for label, u in {"truth": late_truth, **late_rollouts}.items():
    style = {"color": "k", "lw": 3, "alpha": 0.35} if label == "truth" else {}
    for order, dashes in {2: "-", 3: "--"}.items():
        increments = [np.roll(u.values, -lag, -1) - u.values for lag in range(1, 17)]
        moments = [np.mean(increment**2 * increment ** (order - 2)) for increment in increments]
        style["color"] = structure_ax.plot(u.x[1:17], moments, dashes, **style)[0].get_color()
    density, edges = np.histogram(u, np.linspace(-3.6, 3.6, 49), density=True)
    density_ax.plot((edges[1:] + edges[:-1]) / 2, density, **style)
structure_ax.set(xlabel="lag $h$", ylabel="$S_2$ (solid), $S_3$ (dashed)")
density_ax.set(xlabel="u", ylabel="probability density")
plt.show()

# %% [markdown]
# > **Figure 4.** Errors grow at about the Lyapunov rate until they saturate (top left). The other
# > panels show statistics past the horizon: the power spectrum, the *structure functions*
# > $S_p(h) = \mathbb{E}\,(u(x + h) - u(x))^p$, and the distribution of $u$.
#
# The spectrum peaks at the waves that grow fastest. It does not depend on their phases, and neither
# does $S_2$, which it determines. The shape of a cell shows in the distribution of $u$ and in
# $S_3$, which is negative at short lags because cells fall more steeply than they rise. The
# recurrent model follows all of these curves closely, and so does the regression. Table 3 shows the
# differences that the logarithmic axis hides. A regression learns a conditional mean, which is
# blurred where the outcome is uncertain, but within one window the outcome is nearly certain. The
# attractor's statistics thus need no diffusion model. What that can add is *uncertainty
# quantification*.
#
# ## Probabilistic forecasts and calibration
#
# Several samples for one case form an *ensemble*, and each is a *member*. The ensemble forecasts a
# distribution, which we must score although only one outcome $u$ is ever observed. At one point in
# space and time, let $F(y)$ be the forecast probability that the value is at most $y$, and let
# $H(y)$ be 1 if $u \le y$ and 0 otherwise. The *continuous ranked probability score* is
#
# $$ \text{CRPS} = \int \big(F(y) - H(y)\big)^2\,dy. $$
#
# If $u$ really has the distribution function $G$, then $H(y)$ has mean $G(y)$. So has $H^2$, which
# equals $H$, and the integrand has the expected value $F^2 - 2FG + G = (F - G)^2 + G\,(1 - G)$.
# That is least at $F = G$ and nowhere else, so a forecaster gains nothing by overstating or
# understating the uncertainty. Such a score is *strictly proper* (Gneiting and Raftery, 2007).
#
# To compute it from members, note that the distance between two numbers is the length of the set
# of $y$ that lie between them. A given $y$ lies between a member $\tilde u$ and the truth when
# exactly one of them is at most $y$, which has the probability $F\,(1 - H) + (1 - F)\,H$. For a
# second, independent member $\tilde u'$ in place of the truth, $F$ replaces $H$. Integrating over
# $y$ gives $\mathbb E\,|\tilde u - u| = \int (F + H - 2FH)\,dy$ and
# $\mathbb E\,|\tilde u - \tilde u'| = \int 2F\,(1 - F)\,dy$. The first integrand minus half the
# second is $H - 2FH + F^2 = (F - H)^2$, so
#
# $$ \text{CRPS} = \mathbb{E}\,|\tilde u - u| - \tfrac12\,\mathbb{E}\,|\tilde u - \tilde u'|. $$
#
# The first term penalises error, and the second rewards spread. For a deterministic forecast only
# the absolute error remains. With $M$ members we average the second term over the $M(M - 1)$ pairs
# of *different* members. This *fair* estimator is unbiased, so a few members score the same on
# average as many.
#
# A forecast is *calibrated* if the truth behaves like one more member. Suppose that the truth and
# the members are independent, with the same mean and a variance $\sigma^2$. The ensemble mean
# $\bar u$ then has variance $\sigma^2/M$, and $\mathbb E\,(\bar u - u)^2 = (1 + 1/M)\,\sigma^2$. So
# the *spread-skill ratio*
#
# $$ \sqrt{\frac{(1 + 1/M)\;\mathbb E\,[\text{variance of the members}]}
# {\mathbb E\,(\bar u - u)^2}} $$
#
# is 1 for a calibrated ensemble, and below 1 for an *underdispersive*, or overconfident, one. The
# truth is also equally likely to have each of the $M + 1$ ranks among the members, so the *rank
# histogram* is flat. We implement the CRPS and the ratio, and check them on an ensemble that is
# calibrated by construction.


# %%
def compute_crps(ensemble, truth):
    """Return the fair CRPS at each point. `ensemble` has its members along axis 1."""
    member_count = ensemble.shape[1]
    error = abs(ensemble - truth[:, None]).mean(1)
    distance_sum = sum(abs(ensemble - ensemble[:, [i]]).sum(1) for i in range(member_count))
    return error - distance_sum / (2 * member_count * (member_count - 1))


def compute_spread_skill_ratio(ensemble, truth):
    """Return the ratio at each lead time, for `ensemble` (case, member, time, x)."""
    variance = ensemble.var(1, ddof=1).mean((0, 2))
    squared_error = ((ensemble.mean(1) - truth) ** 2).mean((0, 2))
    return np.sqrt((1 + 1 / ensemble.shape[1]) * variance / squared_error)


normal_values = np.random.default_rng(0).normal(size=(1000, 5, 1, 64))
normal_truth, normal_ensemble = normal_values[:, 0], normal_values[:, 1:]
for scale in (0.5, 1, 2):
    crps = compute_crps(scale * normal_ensemble, normal_truth).mean()
    ratio = compute_spread_skill_ratio(scale * normal_ensemble, normal_truth)[0]
    print(f"spread times {scale:3}: CRPS {crps:.3f}, spread-skill ratio {ratio:.2f}")

# %% [markdown]
# The CRPS is least at the true spread, where the ratio is 1.
#
# ## A probabilistic baseline: Gaussian dressing
#
# A deterministic forecast loses a comparison of CRPS merely for having no spread: by a factor of
# $\sqrt2$, if its errors are normal (Exercise 3). A fair baseline is *dressed* with a distribution.
# Around the regression's forecast $\tilde u$ we put a normal distribution with mean $b\,\tilde u$
# and standard deviation $\sigma$, and fit these two numbers for each lead time on validation cases.
# The slope $b$ comes from least squares. It lets the forecast shrink to the attractor's mean, zero,
# as it loses its skill.
#
# For a normal distribution both expectations in the CRPS are elementary integrals. With
# $z = (u - b\,\tilde u)/\sigma$, the standard normal distribution function $\Phi$ and its density
# $\Phi'$, the first is $\sigma\,(z\,(2\Phi(z) - 1) + 2\Phi'(z))$. To see this, write it as
# $\sigma \int |z - y|\,\Phi'(y)\,dy$, split the integral at $y = z$, and use that $-\Phi'(y)$ is an
# antiderivative of $y\,\Phi'(y)$. The difference of two members is normal with variance
# $2\sigma^2$, so the second is $2\sigma/\sqrt\pi$. Hence
#
# $$ \text{CRPS} = \sigma\,\big(z\,(2\Phi(z) - 1) + 2\Phi'(z) - 1/\sqrt\pi\big). $$
#
# The RMS error would be a poor $\sigma$, because a few large errors dominate it. We minimise the
# CRPS itself instead (Gneiting et al., 2005). The outer bracket has the derivative $2\Phi(z) - 1$
# with respect to $z$, and $dz/d\sigma = -z/\sigma$. By the product rule, the derivative of the CRPS
# with respect to $\sigma$ is $2\Phi'(z) - 1/\sqrt\pi$, so the best $\sigma$ solves
# $\mathbb E\,e^{-z^2/2} = 1/\sqrt2$.


# %%
def compute_normal_crps(error, std):
    z = error / std
    return std * (z * (2 * norm.cdf(z) - 1) + 2 * norm.pdf(z) - np.pi**-0.5)


def fit_std(error):
    """Return the standard deviation that minimises the mean normal CRPS of `error`."""
    return brentq(lambda std: np.exp(-((error / std) ** 2) / 2).mean() - 0.5**0.5, 1e-9, 1e3)


def fit_dressing(forecast, truth):
    """Return the slopes and standard deviations (time, 1), for arrays (case, time, x)."""
    slope = ((forecast * truth).mean((0, 2)) / (forecast**2).mean((0, 2)))[:, None]
    errors_by_lead = (truth - slope * forecast).swapaxes(0, 1)
    return slope, np.array([[fit_std(error)] for error in errors_by_lead])


print(f"closed form at the true spread: CRPS {compute_normal_crps(normal_truth, 1).mean():.3f}")

# %% tags=["remove-cell"]
labelled_ensemble = xr.DataArray(normal_ensemble, dims=("sample", "member", "time", "x"))
library_crps = metrics.crps(labelled_ensemble, normal_truth).values
library_ratio = metrics.spread_over_error(labelled_ensemble, normal_truth).values
assert np.allclose(compute_crps(normal_ensemble, normal_truth).mean((1, 2)), library_crps)
assert np.allclose(compute_spread_skill_ratio(normal_ensemble, normal_truth), library_ratio)
assert abs(compute_normal_crps(normal_truth, 1).mean() - library_crps.mean()) < 0.005
assert abs(fit_std(normal_truth) - 1) < 0.02

# %% [markdown]
# This agrees with the estimate from members above. The library has the ensemble scores as
# `metrics.crps`, `metrics.spread_over_error` and `metrics.rank_histogram`.
#
# ## Data assimilation: forecasting from sensors
#
# So far the initial condition was known, and the only uncertainty was the model's own error. In
# practice the state must be estimated from measurements, which is *data assimilation*. We give
# ourselves 16 sensors, fewer than two for each cell, and each makes a noisy observation every
# fourth frame of one window. Between the sensors, an estimate must rely on the dynamics, which tie
# the present state to the earlier observations.
#
# Many trajectories fit those observations, and their conditional distribution is the *posterior*.
# A second recurrent model, the *estimator*, learns to sample it. Its architecture and loss are the
# same as before, but its condition $a$ holds the observations and their mask (1 where there is one,
# and 0 elsewhere), so that each recurrent step reads the new ones. We also train its regression,
# which estimates the posterior mean.

# %%
sensors = ftx.problems.observed_ks(system=problem, noise=noise)
estimator = load_model("wdno-ks-observed", settings, sensors, cases=4096)
mean_estimator = load_model(
    "wdno-ks-observed-regression", settings.regression(), sensors, cases=4096
)

member_count = 4
observations = sensors.observe(first_window, seed=2)
estimates = estimator.predict(observations, members=member_count).u.values

# %% tags=["hide-input"]
figure, (left, right) = plt.subplots(1, 2, width_ratios=[2, 3])
readings = observations.readings[0].where(observations.seen > 0)
figure.colorbar(plots.field(left, readings, limit=3), label="u")
left.set_title("observations")
right.plot(test.x, first_window[0, -1], "k", lw=3, alpha=0.35, label="truth")
right.plot(test.x, estimates[0, :, -1].T, "C0", lw=0.6)[0].set_label("members")
right.plot(test.x, readings[-1], "C1o", ms=4, label="observations")
right.set(title="the last frame", xlabel="x", ylabel="u", ylim=(-3.5, 4.5))
right.legend(ncols=3, loc="upper center")
plt.show()

# %% [markdown]
# > **Figure 5.** The estimator maps the observations (left; grey where there is none) to samples of
# > the trajectory. Its members (right) differ where the sensors leave the state uncertain.
#
# ## Does the ensemble beat the dressed regression?
#
# We forecast the next two windows, about three Lyapunov times, in two tasks. In one, every member
# begins at the true state. In the other, each begins at its own sample from the estimator, and the
# regression begins at the estimated posterior mean. A last baseline needs no model: the members of
# *climatology* are unrelated states of the attractor, here those of validation cases.


# %%
def forecast_by_regression(trajectories, task, seed):
    """Forecast the two windows after the first one of `trajectories`."""
    window = trajectories[:, : problem.frames]
    if task == "from sensors":
        window = mean_estimator.predict(sensors.observe(window, seed)).u
    return roll_out(regression, window.values[:, -1], 2)[:, 1:]


validation = generate_trajectories(cases, window_count=3, seed=1)
truth, validation_truth = (u.values[:, problem.frames :] for u in (test, validation))
initial_members = {
    "from the state": np.repeat(first_window.values[:, None, -1], member_count, axis=1),
    "from sensors": estimates[:, :, -1],
}
climatology = np.stack([np.roll(validation_truth, i, axis=0) for i in range(member_count)], axis=1)

ensembles, point_forecasts, validation_forecasts, scores = {}, {}, {}, {}
for task, members in initial_members.items():
    ensembles[task] = roll_out(model, members, 2)[:, :, 1:]
    point_forecasts[task] = forecast_by_regression(test, task, seed=2)
    validation_forecasts[task] = forecast_by_regression(validation, task, seed=1)
    slope, std = fit_dressing(validation_forecasts[task], validation_truth)
    scores[task] = {
        "ensemble": compute_crps(ensembles[task], truth),
        "dressed regression": compute_normal_crps(truth - slope * point_forecasts[task], std),
        "regression": abs(truth - point_forecasts[task]),
        "climatology": compute_crps(climatology, truth),
    }
lead_times = exponent * test.time.values[1 : 1 + truth.shape[1]]  # in Lyapunov times
lead_index = abs(lead_times - 1).argmin()

# %% tags=["hide-input", "nbval-ignore-output"]
curves = {t: {n: s.mean((0, 2)) for n, s in by_name.items()} for t, by_name in scores.items()}
ratios = {t: compute_spread_skill_ratio(ensemble, truth) for t, ensemble in ensembles.items()}


def format_gain(task, index):
    """Format 1 - ensemble CRPS / dressed CRPS, with its standard error over the cases."""
    sampled, dressed = (scores[task][n][:, index].mean(1) for n in list(scores[task])[:2])
    crps_ratio = sampled.mean() / dressed.mean()
    error = (sampled - crps_ratio * dressed).std(ddof=1) / (cases**0.5 * dressed.mean())
    return f"{100 * (1 - crps_ratio):.0f} ± {100 * error:.0f}%"


table(
    ["task", "lead time", *curves["from sensors"], "gain", "spread-skill ratio"],
    [
        [
            t,
            f"{lead_times[index]:.1f}",
            *(f"{curve[index]:#.3g}" for curve in curves[t].values()),
            format_gain(t, index),
            f"{ratios[t][index]:.2f}",
        ]
        for t in curves
        for index in (lead_index, abs(lead_times - 2).argmin(), -1)
    ],
)
for t, by_name in curves.items() if standard_run else ():
    is_tested = lead_times >= (1 if t == "from the state" else 0)
    best_baseline = np.minimum(by_name["regression"], by_name["climatology"])
    assert (by_name["ensemble"] < best_baseline)[is_tested].all()
    assert 0.8 < ratios[t][is_tested].min() <= ratios[t][is_tested].max() < 1.25
if standard_run:
    state_ratio, sensor_ratio = (
        by_name["ensemble"][lead_index] / by_name["dressed regression"][lead_index]
        for by_name in curves.values()
    )
    assert abs(state_ratio - 1) < 0.1
    assert sensor_ratio < 0.95
if has_default_recipes:  # at one Lyapunov time
    assert curves["from the state"]["ensemble"][lead_index] < 0.05
    assert curves["from sensors"]["ensemble"][lead_index] < 0.65
    assert 0.6 < ratios["from sensors"][lead_index] < 1.6

# %% [markdown]
# > **Table 4.** The CRPS of four forecasts (lower is better), at lead times in Lyapunov times. The
# > gain is the ensemble's reduction of the dressed regression's CRPS, with its standard error over
# > the test cases. Each model was trained with one seed.

# %% tags=["hide-input"]
figure, axes = plt.subplots(2, 3, figsize=(8, 5.2), sharex="col")
for (crps_ax, ratio_ax, rank_ax), t in zip(axes, curves, strict=True):
    for label, curve in curves[t].items():
        crps_ax.semilogy(lead_times, curve, "--" if "dressed" in label else "-", label=label)
    crps_ax.set(ylabel=f"{t}\n\nCRPS")
    plots.plain_ticks(crps_ax)
    ratio_ax.plot(lead_times, ratios[t])
    ratio_ax.axhspan(0.8, 1.25, color="k", alpha=0.08, lw=0)
    ratio_ax.set(ylabel="spread-skill ratio", ylim=(0, 1.6))
    ranks = (ensembles[t] < truth[:, None]).sum(1)[:, lead_index:].ravel()
    rank_ax.bar(range(member_count + 1), np.bincount(ranks, None, member_count + 1) / ranks.size)
    rank_ax.axhline(1 / (member_count + 1), color="k", ls=":", lw=1)
    rank_ax.set(ylabel="fraction of points", xticks=range(member_count + 1))
for ax, label in zip(axes[1], [*["Lyapunov times"] * 2, "rank of the truth"], strict=True):
    ax.set_xlabel(label)
figure.legend(*crps_ax.get_legend_handles_labels(), loc="outside upper center", ncols=4)
plt.show()

# %% [markdown]
# > **Figure 6.** CRPS (left) and the ensemble's calibration. The grey band runs from 0.8 to 1.25.
# > The ranks are those from one to three Lyapunov times, and the dotted line is a flat histogram.
# > Too little spread would pile them up at both ends. The central peak in the upper row means that
# > on most states the spread is a little too large, as we expect from inflation.
#
# The ensemble is about calibrated in both tasks, and beats the undressed regression in both.
# Against the dressed one, the tasks differ.
#
# **From the true state, sampling gains nothing that we can measure.** The gains in Table 4 are no
# larger than their standard errors. Two fitted numbers for each lead time do as well as the
# diffusion model, and need one forecast where the ensemble needs one for each member.
#
# **From sensors, the ensemble is better**, by several standard errors. Here the uncertainty is
# large, and varies with the position and the state (Figure 5), which one standard deviation for
# each lead time cannot imitate. The dynamics are also nonlinear, so the forecast from the posterior
# mean is not the mean of the forecasts from the posterior's samples. The ensemble accounts for both
# effects, and Table 4 does not separate them. By three Lyapunov times the dressed regression has
# fallen back to climatology, and the ensemble keeps only a small advantage. The undressed
# regression is then far *worse* than climatology, since it commits to one arbitrary state.
#
# So sampling improves the forecast where the input leaves the outcome uncertain. This does not show
# that diffusion is the best way to sample. We have not compared it with an ensemble from perturbed
# initial conditions, or with an ensemble Kalman filter, the standard method when the equation is
# known.
#
# ## Where it fails
#
# **A conserved quantity drifts.** Every term of the equation but $u_t$ is an $x$-derivative, so the
# spatial mean of $u$ is conserved. Nothing in the model enforces that.

# %% tags=["hide-input", "nbval-ignore-output"]
long_rollout = rollouts["recurrent model"]
rollout_times, drift = long_rollout.time * exponent, metrics.drift(long_rollout)
figure, (left, right) = plt.subplots(1, 2)
for label, u in {"recurrent model": long_rollout, "truth": long_truth}.items():
    left.plot(rollout_times, u.values.std(-1).mean(0), lw=0.8, label=label)
left.set(xlabel="Lyapunov times", ylabel="standard deviation of u", ylim=(0, 1.6))
left.legend(loc="lower right")
right.plot(rollout_times, drift[:12].T, "C0", lw=0.6)
right.set(xlabel="Lyapunov times", ylabel="change in the spatial mean of u")
plt.show()
rms_drift, true_drift = (
    np.sqrt(np.mean(metrics.drift(u).values[:, -1] ** 2)) for u in (long_rollout, long_truth)
)
say(
    "> **Figure 7.** The pattern keeps its amplitude (left), but each rollout's spatial mean "
    f"drifts (right). After {rollout_times[-1]:.0f} Lyapunov times the RMS change is "
    f"{rms_drift:.4f}, against {true_drift:.0e} for the truth on the same 64 points."
)
assert not has_default_recipes or rms_drift < 0.07

# %% [markdown]
# Errors that lead off the attractor decay, since the dynamics pull every state back to it. A change
# of the mean does not. The equation has *Galilean invariance*: if $u(t, x)$ is a solution, so is
# $u(t, x - Ut) + U$ for any constant $U$. There is thus an attractor for each mean, nothing favours
# the original one, and each window's small error adds to the last. A loss over one window can make
# that error small, but not zero. If you know what is conserved, restore it between windows.
#
# **Calibration does not survive a change of distribution.** Suppose that the sensors' noise triples
# after the estimator has been trained.

# %%
noisy_sensors = replace(sensors, noise=3 * noise)
noisy_observations = noisy_sensors.observe(first_window[:subset_count], seed=2)
noisy_estimates = estimator.predict(noisy_observations, members=member_count, check=False).u.values
for factor, ensemble in {1: estimates[:subset_count], 3: noisy_estimates}.items():
    ratio = compute_spread_skill_ratio(ensemble, noisy_observations.u.values).mean()
    print(f"noise times {factor}: spread-skill ratio {ratio:.2f}")

# %% [markdown]
# The error grows, and the spread does not follow. The estimator learnt the posterior for one noise
# level, and these observations are out-of-distribution inputs. To cover a range of levels, train on
# that range, with the level as an input.

# %% tags=["remove-cell", "nbval-ignore-output"]
for label, error in errors.items():
    headline(f"KS to t = 16, {label}", "rel. L2", f"{error:.2%}")
headline(
    "KS to t = 16, recurrent model",
    "late power of modes 1 to 24 / truth",
    power_ranges["recurrent model"],
)
for t, by_name in curves.items():
    sampled_crps, dressed_crps = (by_name[n][lead_index] for n in list(by_name)[:2])
    headline(
        f"KS {t}, recurrent model",
        "CRPS at one Lyapunov time",
        f"{sampled_crps:.2g}; dressed regression {dressed_crps:.2g}",
    )

# %% [markdown]
# ## Summary
#
# - Chaos limits every forecast, but only after several Lyapunov times. Measure the exponent, and
#   the solver's error from the same input, before attributing a model's error to chaos.
# - A recurrent predictor shares its weights between time steps, and supplies the accuracy. Residual
#   diffusion adds a distribution of correlated errors around it.
# - Past the horizon, compare statistics, and show their sampling error beside them. A deterministic
#   model can reproduce them too.
# - Score a probabilistic forecast by the CRPS, and check its calibration by the spread-skill ratio
#   and the rank histogram.
# - Compare an ensemble with a dressed deterministic forecast. Here the two tie from a known state,
#   and the ensemble wins when the state must be estimated from sensors.
#
# [The next chapter](08b_benchmarks) asks how long a single forecast can be made to last.
#
# ## Exercises
#
# **1.** Derive the mode that grows fastest, and compare it with the peak of the spectrum.
#
# :::{dropdown} Solution
# The growth rate $k^2 - k^4$ has the derivative $2k - 4k^3$, which vanishes at $k = 1/\sqrt2$. Mode
# $m$ has $k = 2\pi m/L$, so the fastest is $m = L/(2\sqrt2\,\pi)$. The linear instability thus sets
# the number of cells, even in the fully nonlinear state.
# :::

# %% mystnb={"code_prompt_show": "Show the solution's code"} tags=["hide-cell"]
peak_mode = metrics.spectrum(test).mean(("sample", "time"), skipna=False).idxmax(skipna=False)
print(f"fastest growth at mode {problem.length / (8**0.5 * np.pi):.1f}, peak at {peak_mode:.0f}")

# %% [markdown]
# **2.** Predict the horizon of a solver in single precision, whose round-off is about $10^{-7}$,
# for a tolerance of 0.5. Then measure it. Which is shorter, and why?
#
# :::{dropdown} Solution
# The formula gives $T = \ln(0.5/10^{-7})/\lambda$, or about 15 Lyapunov times. The measured horizon
# is shorter, because round-off enters at every one of the solver's steps, and not only once. The
# errors of the first few hundred steps add up to an effective $E_0$ far above $10^{-7}$.
# :::

# %% mystnb={"code_prompt_show": "Show the solution's code"} tags=["hide-cell"]
reference = long_truth[:8, :500:10]
single_u0 = np.float32(problem.initial_states(subset_count, seed=2)[:8])
single = ftx.solve(problem.equation, grid, single_u0, reference.time.values, dt=problem.dt)
squared_difference = (single[..., :: problem.stride] - reference.values) ** 2
predicted_horizon = np.log(0.5 / 1e-7) / exponent
measured_horizon = float(reference.time[int(np.argmax(squared_difference.mean((0, 2)) > 0.5**2))])
print(f"predicted {predicted_horizon:.0f}; measured less: {measured_horizon < predicted_horizon}")

# %% tags=["remove-cell"]
assert not has_default_recipes or 60 < measured_horizon < predicted_horizon

# %% [markdown]
# **3.** The truth is normal with standard deviation $\sigma$. Derive the expected CRPS of a
# calibrated ensemble, of its exact mean as a deterministic forecast, and of a single member as one.
#
# :::{dropdown} Solution
# A normal variable with mean zero and standard deviation $\sigma$ has the mean absolute value
# $\sigma\sqrt{2/\pi}$, which is therefore the score of the mean. The difference between a member
# and the truth has the standard deviation $\sqrt2\,\sigma$, so a single member scores
# $2\sigma/\sqrt\pi$. For the ensemble, both expectations in the CRPS have that value, which leaves
# $\sigma/\sqrt\pi$. The three scores are in the ratio $1 : \sqrt2 : 2$, although all three
# forecasts come from the same knowledge.
# :::
#
# **4.** Shuffle the estimator's members independently at each point of the last frame. What happens
# to the CRPS of that frame, and to the CRPS of a forecast from it at one Lyapunov time?
#
# :::{dropdown} Solution
# The CRPS depends only on the set of values at each point, so it is unchanged. But shuffling
# destroys the correlations between points. The members now differ by noise that is
# independent from point to point, where the real uncertainty is in the positions and shapes of
# whole cells, and the forecast is worse. A dressed regression has no correlations either, so it is
# a poor source of initial conditions for an ensemble.
# :::

# %% mystnb={"code_prompt_show": "Show the solution's code"} tags=["hide-cell"]
original_members = estimates[:subset_count, :, -1]
shuffled_members = np.random.default_rng(0).permuted(original_members, axis=1)
shuffled_forecast = roll_out(model, shuffled_members, 1 + lead_index // (problem.frames - 1))
for name, members, forecast in [
    ("original", original_members, ensembles["from sensors"][:subset_count, :, lead_index]),
    ("shuffled", shuffled_members, shuffled_forecast[:, :, 1 + lead_index]),
]:
    initial_crps = compute_crps(members, first_window.values[:subset_count, -1]).mean()
    later_crps = compute_crps(forecast, truth[:subset_count, lead_index]).mean()
    print(f"{name}: CRPS {initial_crps:.2f} initially, {later_crps:.2f} at one Lyapunov time")

# %% [markdown]
# **5.** Make the dressing depend on the position and the state. For the first frame of the forecast
# from sensors, let $\ln\sigma$ be a linear function of a few local features. Train it on the
# validation cases with the CRPS as its loss, and score it on the test cases.
#
# :::{dropdown} Solution
# The error should be least at a sensor, and a displaced cell has an error proportional to its
# slope. So we take as features the sensors' mask, and the magnitudes of the forecast and of its
# first and second differences in $x$. The exponential keeps $\sigma$ positive. This is
# *heteroscedastic regression*, a small version of the network for $s$, and it recovers a part of
# the ensemble's gain without sampling.
# :::


# %% mystnb={"code_prompt_show": "Show the solution's code"} tags=["hide-cell"]
def compute_loss(weights, forecast, target):
    left, right = np.roll(forecast, 1, -1), np.roll(forecast, -1, -1)
    mask = np.broadcast_to(observations.seen.values[-1], forecast.shape)
    features = abs(np.stack([mask, forecast, right - left, right - 2 * forecast + left], axis=-1))
    std = np.exp(weights[0] + features @ weights[1:])
    return compute_normal_crps(target - forecast, std).mean()


task = "from sensors"
validation_pair = validation_forecasts[task][:, 0], validation_truth[:, 0]
weights = minimize(compute_loss, np.zeros(5), args=validation_pair).x
test_crps = compute_loss(weights, point_forecasts[task][:, 0], truth[:, 0])
print(f"state-dependent dressing: CRPS {test_crps:.3f}")
for name in ("dressed regression", "ensemble"):
    print(f"{name}: CRPS {scores[task][name][:, 0].mean():.3f}")

# %% [markdown]
# ## Further reading
#
# Li et al. (2021) train a neural operator on single time steps of a chaotic system, and study the
# invariant measure of its rollouts. PDE-Refiner (Lippe et al., 2023) traces the loss of accuracy in
# long rollouts of the KS equation to the weak, short waves that a squared error neglects, and
# corrects each predicted frame by a few denoising steps. Our estimator is trained for one set of
# sensors and one noise level. Score-based data assimilation (Rozet and Louppe, 2023) learns the
# distribution of trajectories alone, and brings in the observations only while sampling, so one
# model serves any sensors.
#
# The scores of this chapter apply to any architecture. A DeepONet (Lu et al., 2019), a transformer
# operator for irregular meshes (Wu et al., 2024) or a pretrained model (Herde et al., 2024) gives
# one forecast for each input. Each could take the place of the regression and be dressed, or supply
# the mean for residual diffusion. None of them escapes the predictability horizon.
#
# ## References
#
# - G. Benettin, L. Galgani, A. Giorgilli and J.-M. Strelcyn, "Lyapunov characteristic exponents for
#   smooth dynamical systems and for Hamiltonian systems", *Meccanica* 15 (1980).
# - T. Gneiting and A. E. Raftery, "Strictly proper scoring rules, prediction, and estimation",
#   *Journal of the American Statistical Association* 102 (2007).
# - T. Gneiting, A. E. Raftery, A. H. Westveld and T. Goldman, "Calibrated probabilistic forecasting
#   using ensemble model output statistics and minimum CRPS estimation", *Monthly Weather Review*
#   133 (2005).
# - P. Hu et al., "Wavelet Diffusion Neural Operator", arXiv:2412.04833 (2024).
# - M. Mardani et al., "Residual Corrective Diffusion Modeling for Km-scale Atmospheric
#   Downscaling", arXiv:2309.15214 (2023).
# - Z. Li et al., "Learning Dissipative Dynamics in Chaotic Systems", arXiv:2106.06898 (2021).
# - P. Lippe et al., "PDE-Refiner: Achieving Accurate Long Rollouts with Neural PDE Solvers",
#   arXiv:2308.05732 (2023).
# - F. Rozet and G. Louppe, "Score-based Data Assimilation", arXiv:2306.10574 (2023).
# - L. Lu, P. Jin and G. E. Karniadakis, "DeepONet: Learning nonlinear operators for identifying
#   differential equations based on the universal approximation theorem of operators",
#   arXiv:1910.03193 (2019).
# - H. Wu et al., "Transolver: A Fast Transformer Solver for PDEs on General Geometries",
#   arXiv:2402.02366 (2024).
# - M. Herde et al., "Poseidon: Efficient Foundation Models for PDEs", arXiv:2405.19101 (2024).
# - M. D. Panuco, four posts on Fourier methods, wavelets and neural operators, mdpan.dev (2026).
#   The forecasting task is from the fourth.
