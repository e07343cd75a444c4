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
# # 11. Advection and shocks
#
# Burst a diaphragm between two gases, and a discontinuity runs down the tube that no grid will ever
# resolve. Can a network keep it sharp, and move it at the right speed?
#
# In the earlier chapters viscosity gave every front a finite width. Here nothing does. We begin
# with linear advection, in which a profile only moves, and find that no network beats a linear
# fit. Then we turn to the shocks of a gas. They need a new definition of a solution and a new
# kind of solver, and we derive both before we train a network on them.
#
# The chapter runs in about a minute from stored weights. Training all its models again takes half
# an hour. The text describes the default parameters.

# %% tags=["parameters"]
speed = 0.4  # advection velocity
gamma = 1.6666666666666667  # ratio of specific heats in the shock-tube benchmark: 5/3
effort = 1.0  # multiplier on the training steps of every model
seed = 0  # random seed of the training runs
cases = 128  # number of test cases
baselines = True  # False skips the comparison at equal training time
retrain = False  # True ignores all stored results
quick = False  # True runs everything at a tiny size

# %%
from functools import partial

import numpy as np

import ftxlib as ftx
from ftxlib import metrics, plots

plots.use_style()

# %% tags=["hide-input"]
import matplotlib.pyplot as plt

from ftxlib.notebook import has_default_parameters, headline, report_divergence, say, table

standard_run = has_default_parameters("11_shocks", globals())
has_default_recipes = has_default_parameters("11_shocks", globals(), ignore=["cases"])

# %% tags=["remove-cell", "quick"]
if quick:
    cases, baselines = 2, False

# %% [markdown]
# ## Linear advection
#
# Dye in a steady stream of speed $U$ obeys the *advection equation* $u_t + U u_x = 0$. [Its
# symbol](03_spectral_solver) is $-iUk$, it has no nonlinearity, and its solution is the shifted
# initial condition, $u(t, x) = u_0(x - Ut)$. We sample $u_0$ as the benchmark PDEBench does
# (Takamoto et al., 2022). It is a sum of two sines. In a tenth of the cases we take its absolute
# value, which makes kinks, and in a tenth we multiply it by a window with steep edges. The
# reference is the exact solution, on 64 frames of 128 points in a periodic domain.
#
# For a learned time step this is a harder test than it sounds. In Burgers' equation, viscosity
# damps the error of each step. Here the symbol is imaginary, so every error persists to the end.
#
# ### The autoregressive model
#
# One frame holds the whole state, so we use [the autoregressive model](07b_autoregressive),
# `ftx.SteppingWDNO`. Its step is
#
# $$ \tilde u^{n+1} = \tilde u^n + \mathcal W^{-1}(\mu + s\,r). $$
#
# A network computes the mean $\mu$ and the standard deviation $s$ of the increment's wavelet
# coefficients, and a small diffusion model samples the residual $r$. We limit $s$ to 0.02%
# of the field's standard deviation, so we expect the accuracy to be that of the mean. To check
# this, we also predict with `Sampler(steps=0)`, which skips the diffusion and sets $r = 0$.
#
# For this periodic, linear problem the mean comes from [the spectral backbone](08b_benchmarks),
# which starts as a linear step fitted by least squares. A tiny network will do for the rest. But
# the grid does not resolve the kinks, which biases a fit to single steps, and here such a bias adds
# up. So we unroll 32 steps in training. Every model in this chapter trains with [the SOAP
# optimiser](04b_neural_networks.ipynb#muon-and-soap).

# %%
soap_training = partial(ftx.Training, optimizer="soap", learning_rate=4e-3, decay=2, seed=seed)
no_diffusion = ftx.Sampler(steps=0)

advection = ftx.problems.advection(speed=speed)
recipe = ftx.Recipe(
    model=ftx.SteppingWDNO(width=4, layers=1, unroll=32, largest_spread=2e-4),
    problem=advection,
    cases=2048,
    training=soap_training(steps=round(effort * 4000)),
)
advection_model = ftx.cached_model("wdno-advection", recipe, retrain=retrain, quick=quick)
advection_test = advection.generate(cases, seed=3)
advected = {
    "autoregressive model": advection_model.predict(advection_test).u,
    "the same, no diffusion": advection_model.predict(advection_test, sampler=no_diffusion).u,
}

# %% tags=["hide-input"]
sharpest_index = int(abs(np.diff(advection_test.u0, 2)).max(-1).argmax())
plots.compare(
    advection_test.u[sharpest_index],
    {"autoregressive model": advected["autoregressive model"][sharpest_index]},
)
plt.show()

# %% [markdown]
# > **Figure 1.** The test case with the sharpest kinks, over 63 steps. The error travels with the
# > kinks.
#
# ### A linear baseline: the Fourier multiplier
#
# Before we credit the model, we should ask what a linear model can do. The equation is linear and
# treats all positions alike, so by [the convolution theorem](02_dft_fft) it multiplies each Fourier
# mode by a number: $\hat u_m^n = R_m^n\,\hat u_m^0$ for mode $m$ of frame $n$. We can estimate this
# *Fourier multiplier* without knowing the equation. Minimising
# $\sum_j |R_m^n\,\hat u_{m,j}^0 - \hat u_{m,j}^n|^2$ over the training cases $j$ is a least-squares
# problem with one complex unknown. At its minimum the residual is orthogonal to the input,
# $\sum_j \overline{\hat u_{m,j}^0}\,(R_m^n\,\hat u_{m,j}^0 - \hat u_{m,j}^n) = 0$, where the bar is
# the complex conjugate. So
#
# $$ R_m^n = \frac{\sum_j \overline{\hat u_{m,j}^0}\;\hat u_{m,j}^n}{\sum_j |\hat u_{m,j}^0|^2}. $$

# %%
spectra = np.fft.rfft(advection.generate(256, seed=0).u.values)  # (case, frame, mode)
initial_spectra = spectra[:, :1]
multiplier = (initial_spectra.conj() * spectra).sum(0) / (abs(initial_spectra) ** 2).sum(0)


def apply_multiplier(u0):
    """Map initial conditions (case, x) to trajectories (case, frame, x)."""
    return np.fft.irfft(multiplier * np.fft.rfft(u0)[:, None])


advected["Fourier multiplier"] = apply_multiplier(advection_test.u0.values)

# %% tags=["remove-input", "nbval-ignore-output"]
advection_mse = {label: metrics.mse(u, advection_test.u) for label, u in advected.items()}
advection_cells = {
    label: [
        f"{advection_mse[label].mean(skipna=False):.1e}",
        f"{metrics.rel_l2(u, advection_test.u).mean(skipna=False):.2%}",
    ]
    for label, u in advected.items()
}
table(
    [f"advection, {cases} test cases", "MSE", "rel. L2"],
    [[label, *entries] for label, entries in advection_cells.items()],
)
model_mse = advection_mse["autoregressive model"]
worst_fraction = np.sort(model_mse)[-(cases // 10 + 1) :].sum() / model_mse.values.sum()
say(f"The worst tenth of the cases make {worst_fraction:.0%} of the autoregressive model's MSE.")
if has_default_recipes:
    assert model_mse.median(skipna=False) < 1e-6
    assert advection_mse["the same, no diffusion"].median(skipna=False) < 1e-6
if standard_run:
    assert model_mse.mean(skipna=False) < 1.5e-5
    assert advection_mse["Fourier multiplier"].mean() < model_mse.mean(skipna=False)

# %% [markdown]
# Diffusion adds nothing to the accuracy. And the multiplier, fitted in closed form to an eighth of
# the training cases, has a smaller MSE still, since it has separate numbers for each frame. Its
# remaining error is [aliasing](02_dft_fft): a kink has modes beyond the Nyquist mode, which the
# grid confuses with slower ones although the shift rotates their phases differently. On a linear
# problem, fit a linear model first.
#
# ## The Euler equations
#
# A gas in a tube conserves mass, momentum and energy. Let $\rho$ be its density, $u$ its velocity,
# $p$ its pressure and $\gamma$ its ratio of specific heats, so that its energy density is
# $E = p/(\gamma - 1) + \rho u^2/2$. The *Euler equations* say that each of the three conserved
# quantities changes only through its *flux* $F$:
#
# $$ q_t + F(q)_x = 0, \qquad q = \begin{pmatrix}\rho\\ \rho u\\ E\end{pmatrix}, \qquad
# F = \begin{pmatrix}\rho u\\ \rho u^2 + p\\ (E + p)\,u\end{pmatrix}. $$
#
# An equation of this form is a *conservation law*. The compressible Navier-Stokes equations also
# subtract a viscous stress from the pressure in $F$, but in our tubes it is negligible.
#
# An initial condition of two constant states is a *Riemann problem*. In Sod's (1978), air
# ($\gamma = 1.4$) at rest has $(\rho, p) = (1, 1)$ on the left and $(0.125, 0.1)$ on the right.
# Three waves leave the diaphragm: a *rarefaction*, in which the gas expands smoothly; a *contact
# discontinuity*, where only the density jumps; and a *shock*, where all three fields jump. The
# solution is a function of $x/t$ alone, and `ftx.exact_riemann` evaluates it exactly.

# %%
sod_states = (1, 0, 1), (0.125, 0, 0.1)  # density, velocity and pressure on each side
x = (np.arange(200) + 0.5) / 200
sod_initial = np.where(x < 0.5, *np.array(sod_states)[..., None])
exact_density = ftx.exact_riemann(*sod_states, (x - 0.5) / 0.2)[0]  # at t = 0.2


def to_conserved(density, velocity, pressure):
    """Return q for gamma = 1.4."""
    return np.array([density, density * velocity, pressure / 0.4 + density * velocity**2 / 2])


def compute_pressure(q):
    return 0.4 * (q[2] - q[1] ** 2 / (2 * q[0]))


def compute_flux(q):
    velocity, pressure = q[1] / q[0], compute_pressure(q)
    return np.array([q[1], q[1] * velocity + pressure, (q[2] + pressure) * velocity])


# %% [markdown]
# ## Weak solutions and the Rankine-Hugoniot condition
#
# At a jump the derivatives in $q_t + F_x = 0$ do not exist, so in what sense is it a solution? The
# physics behind the equation needs no derivative in $x$. It says that the amount of $q$ in any
# interval changes only by the flux through its ends:
#
# $$ \frac{d}{dt} \int_a^b q\,dx = F(a) - F(b). $$
#
# A function that obeys this for all intervals is a *weak solution*. Where it is smooth, shrinking
# the interval gives back the PDE. An equivalent definition multiplies the PDE by a smooth *test
# function* $\phi$ that vanishes outside a bounded region, and integrates by parts:
# $\iint (q\,\phi_t + F\,\phi_x)\,dx\,dt = 0$ for every $\phi$.
#
# Now let a jump from $q_L$ to $q_R$ move at the speed $S$, and take a short interval around it. In
# a time $dt$ the jump turns a length $S\,dt$ of $q_R$ into $q_L$, so the integral changes at the
# rate $S\,(q_L - q_R)$. Equating that to the net flux gives the *Rankine-Hugoniot condition*:
#
# $$ S\,(q_L - q_R) = F(q_L) - F(q_R). $$
#
# Conservation alone thus fixes the speed of a shock. Burgers' equation without viscosity has
# $q = u$ and $F = u^2/2$, so its shocks move at $S = (u_L + u_R)/2$.
#
# Weak solutions are not unique. The condition also holds with left and right exchanged, so in
# Burgers' equation an upward jump may travel as a jump. But it may also open into the ramp
# $u = x/t$ between $u_L$ and $u_R$, which solves the PDE too. The physical solution is the limit of
# a small viscosity, which can only dissipate energy. Multiplying Burgers' equation by $u$ gives
# $(u^2/2)_t + (u^3/3)_x = 0$, so the energy $u^2/2$ has the flux $u^3/3$. Its net flux into the
# interval around a jump, less the rate at which the energy in that interval grows, is the rate of
# dissipation. With $S = (u_L + u_R)/2$, it is
#
# $$ \frac{u_L^3 - u_R^3}{3} - S\,\frac{u_L^2 - u_R^2}{2} = \frac{(u_L - u_R)^3}{12}. $$
#
# This must not be negative, so only a downward jump is a shock, and an upward one opens into a
# rarefaction. That is the *entropy condition*. In a gas, it says that a shock turns kinetic energy
# into heat. A scheme for shocks therefore needs two things: conservation, for the right speed, and
# dissipation, for the right weak solution.
#
# ## Fourier methods and spectral viscosity
#
# Can [the spectral solver](03_spectral_solver) meet both needs? A Fourier derivative has zero mean,
# so it conserves the total of $q$. But the Euler equations have no linear part that would damp the
# short waves, so nothing dissipates. We can add dissipation with a *filter*, which after each time
# step multiplies mode $m$ of $M$ by
#
# $$ \exp\!\big(-a\,\Delta t\,(m/M)^8\big). $$
#
# This is the exact step of $q_t = -\varepsilon\,\partial_x^8 q$, a *hyperviscosity*, whose symbol
# is $-\varepsilon k^8$. It damps the highest mode at the rate $a$, and mode $M/4$ about 65,000
# times more slowly, so the resolved part of the solution is almost untouched. Dissipation that acts
# only on the high modes is called *spectral viscosity* (Tadmor, 1993). We try the scheme without
# and with it, and append a mirror image of the tube to make the domain periodic. The loop over
# `divisor` is a Runge-Kutta step that stores only one stage. For a linear equation it is the
# fourth-degree Taylor polynomial of the exact step, in nested form.


# %%
def solve_fourier(state, end_time, damping_rate, dt=2e-4):
    """Return the density and the time at end_time, or at the first negative pressure."""
    q, time = to_conserved(*np.hstack([state, state[:, ::-1]])), 0
    modes = np.arange(state.shape[1] + 1)  # the mirrored domain has length 2, so k = pi * mode
    spectral_filter = np.exp(-damping_rate * dt * (modes / modes[-1]) ** 8)
    while time < end_time - dt / 2 and compute_pressure(q).min() > 0:
        stage = q
        for divisor in (4, 3, 2, 1):  # a four-stage Runge-Kutta step
            flux_derivative = np.fft.irfft(1j * np.pi * modes * np.fft.rfft(compute_flux(stage)))
            stage = q - dt / divisor * flux_derivative
        q, time = np.fft.irfft(spectral_filter * np.fft.rfft(stage)), time + dt
    return q[0, : state.shape[1]], time


unfiltered, failure_time = solve_fourier(sod_initial, 0.2, damping_rate=0)
filtered, final_time = solve_fourier(sod_initial, 0.2, damping_rate=2000)
filtered_error = abs(filtered - exact_density).mean()
print(f"unfiltered: negative pressure at t = {failure_time:.3f}")
print(f"filtered: mean density error {filtered_error:.4f} at t = {final_time:.3f}")

# %% tags=["hide-input"]
figure, axes = plt.subplots(1, 2, sharey=True)
panels = [("unfiltered", unfiltered, failure_time), ("filtered", filtered, final_time)]
for ax, (label, values, end) in zip(axes, panels, strict=True):
    reference = ftx.exact_riemann(*sod_states, (x - 0.5) / end)[0]
    ax.plot(x, reference, label="exact", **plots.TRUTH_LINE_STYLE)
    ax.plot(x, values, lw=0.9, label="Fourier")
    ax.set(title=f"{label}, t = {end:.3f}", xlabel="x")
axes[0].set_ylabel("density")
axes[0].legend()
plt.show()
assert failure_time < 0.1 < 0.199 < final_time
assert filtered_error < 0.003

# %% [markdown]
# > **Figure 2.** Sod's problem by a Fourier method on 200 points. From left to right, the waves are
# > the rarefaction, the contact and the shock.
#
# The Fourier series of a jump [overshoots by 9%](01_fourier), however many modes it has. The
# pressure falls tenfold across this one, and without the filter nothing damps these *Gibbs
# oscillations*. Once one of them makes the pressure negative, the speed of sound
# $\sqrt{\gamma p/\rho}$ is imaginary and the equations have lost their meaning. With the filter the
# scheme finds the right weak solution. Small oscillations remain, though, and nothing guarantees a
# positive pressure at a stronger shock. That is why most codes for shocks use a local scheme.
#
# ## Finite volumes
#
# Apply the definition of a weak solution to each cell of the grid. The *mean* of $q$ in a cell then
# changes only by fluxes through its faces:
#
# $$ q_i \;\leftarrow\; q_i - \frac{\Delta t}{\Delta x}\big(F_{i+1/2} - F_{i-1/2}\big). $$
#
# What leaves one cell enters the next, so the totals are exact, and shocks move at the
# Rankine-Hugoniot speed. The flux at a face must be estimated from the two cells beside it. The
# simplest stable choice, Rusanov's, is the mean of their fluxes $F_i = F(q_i)$, plus a term that
# moves $q$ from the higher value to the lower:
#
# $$ F_{i+1/2} = \frac{F_i + F_{i+1}}{2} - \frac{S_{\max}}{2}\,(q_{i+1} - q_i). $$
#
# Here $S_{\max}$ is the speed of the fastest wave in either cell, which for a gas is
# $|u| + \sqrt{\gamma p/\rho}$. In the update, that term becomes a multiple of the second difference
# $q_{i+1} - 2q_i + q_{i-1}$, so it acts as a viscosity proportional to $\Delta x$. This *numerical
# diffusion*, which has nothing to do with diffusion models, supplies the dissipation that the
# entropy condition requires.
#
# ## The CFL condition
#
# How long may a step be? In one step, a cell is affected only by its two neighbours, whereas the
# true solution is affected by everything within a distance $S_{\max}\,\Delta t$. If that exceeds
# $\Delta x$, the answer depends on data that the scheme never reads, so it cannot converge. This is
# the condition of Courant, Friedrichs and Lewy (CFL), a bound on the *Courant number*:
#
# $$ C = \frac{S_{\max}\,\Delta t}{\Delta x} \le 1. $$
#
# The argument shows only that the bound is necessary. To see that it suffices for Rusanov's scheme,
# at least on advection, put $F = Uq$ with $U > 0$. Then $S_{\max} = U$, and the terms in $q_{i+1}$
# cancel. This leaves $F_{i+1/2} = U q_i$, the flux of the *upwind* cell, from which the flow comes,
# and a step is
#
# $$ q_i \;\leftarrow\; (1 - C)\,q_i + C\,q_{i-1}. $$
#
# For $C \le 1$ each new value is a weighted mean of two old ones, so no extremum can grow. For
# $C > 1$ the zigzag $q_i = (-1)^i$ is multiplied by $1 - 2C$ at every step, and grows
# exponentially. The wave speeds of a gas change as it flows, so our solver and the library's choose
# each step afresh, for $C = 0.8$.


# %%
def solve_rusanov(state, end_time):
    """Return the density at end_time, with outflow boundary conditions."""
    q, time, dx = to_conserved(*state), 0, 1 / state.shape[1]
    while time < end_time:
        padded = np.pad(q, [(0, 0), (1, 1)], "edge")  # a ghost cell copies each boundary cell
        flux = compute_flux(padded)
        sound_speed = np.sqrt(1.4 * compute_pressure(padded) / padded[0])
        wave_speed = abs(padded[1] / padded[0]) + sound_speed
        face_speed = np.maximum(wave_speed[1:], wave_speed[:-1])
        face_flux = (flux[:, 1:] + flux[:, :-1] - face_speed * np.diff(padded)) / 2
        dt = min(0.8 * dx / wave_speed.max(), end_time - time)
        q, time = q - dt / dx * np.diff(face_flux), time + dt
    return q[0]


def solve_muscl(state, end_time):
    return ftx.solve_gas(state, [0, end_time])[-1, 0]


solvers = {"Rusanov": solve_rusanov, "MUSCL (library)": solve_muscl}
for name, solver in solvers.items():
    print(f"{name}: mean density error {abs(solver(sod_initial, 0.2) - exact_density).mean():.4f}")

# %% [markdown]
# Rusanov's scheme cannot oscillate like the Fourier method, but its numerical diffusion smears
# every wave. `ftx.solve_gas` has the same form, with three refinements that reduce it. It gives
# each cell a slope, limited so as to make no new extremum (*MUSCL reconstruction*). It advances the
# values at the faces by half a step (*Hancock's predictor*). And its flux, HLLC, treats the contact
# as a wave of its own (Toro, 2009). If a step would make a density or a pressure negative, it is
# repeated without the slopes. On Sod's problem, its mean error is close to that of the filtered
# Fourier method.


# %% tags=["hide-input"]
def evaluate_sod(centres, time):
    return ftx.exact_riemann(*sod_states, (centres - 0.5) / max(time, 1e-9))


def evaluate_smooth_front(centres, time):
    """A tanh profile of the density, advected at velocity 1 and pressure 1."""
    return np.array([2 + np.tanh((centres - 0.4 - time) / 0.06), *np.ones((2, len(centres)))])


figure, (left, right) = plt.subplots(1, 2, figsize=(8, 3.2))
left.plot(x, exact_density, label="exact", **plots.TRUTH_LINE_STYLE)
cell_counts, orders = np.array([50, 100] if quick else [50, 100, 200, 400]), {}
exact_solutions = {"Sod": (evaluate_sod, "o-"), "smooth": (evaluate_smooth_front, "o--")}
for index, (label, solve_density) in enumerate(solvers.items()):
    left.plot(x, solve_density(sod_initial, 0.2), label=label)
    for kind, (evaluate, style) in exact_solutions.items():
        mean_errors = [
            abs(solve_density(evaluate(centres, 0), 0.2) - evaluate(centres, 0.2)[0]).mean()
            for centres in ((np.arange(count) + 0.5) / count for count in cell_counts)
        ]
        order = orders[label, kind] = -np.polyfit(np.log(cell_counts), np.log(mean_errors), 1)[0]
        legend_entry = f"{label.split()[0]}, {kind}: {order:.1f}"
        right.loglog(cell_counts, mean_errors, style, color=f"C{index}", ms=3, label=legend_entry)
left.set(xlabel="x", ylabel="density")
left.legend()
right.set(xlabel="cells", ylabel="mean density error")
right.set_xticks(cell_counts, cell_counts)
right.minorticks_off()
right.legend(title="order of convergence", loc="center left", bbox_to_anchor=(1, 0.5))
plt.show()
assert orders["MUSCL (library)", "smooth"] > 1.8

# %% [markdown]
# > **Figure 3.** Finite volumes on Sod's problem, with 200 cells at $t = 0.2$ (left), and their
# > convergence on that problem and on a smooth front (right).
#
# A scheme has the *order* $r$ if its error is proportional to $\Delta x^r$. The library's scheme is
# of second order where the flow is smooth. But a *shock-capturing* scheme spreads each jump over a
# few cells, with an error of order one in each, so its mean error there is at best of first order.
# A contact, which does not steepen itself, converges more slowly still (exercise 3). Sharp jumps
# therefore take a fine grid, and that is the cost which a network might save.
#
# ## The shock-tube benchmark
#
# In PDEBench's shock tubes each of the three fields jumps at its own position, so up to nine waves
# start and pass through each other. On each side of its jump, the density lies between 1 and 10,
# the velocity between $e^{-1/2}$ and $e^{1/2}$, and the pressure between 10 and 100. We solve on
# 1,024 cells and store the means of eight, in 81 frames. The tube has ends, so the model uses its
# gated convolutional backbone. That has a limited *receptive field*, the part of its input on which
# one output depends, which must reach as far as anything moves between two frames. The fastest
# waves cross about four of these 128 points in a frame, and with two wavelet levels the receptive
# field extends 28 points to each side.
#
# The baseline that matters here is the solver itself on the network's grid of 128 cells, since it
# needs no training at all.

# %%
tubes = ftx.problems.shock_tube(gamma=gamma)
recipe = ftx.Recipe(
    model=ftx.SteppingWDNO(levels=2, width=64),
    problem=tubes,
    cases=4096,
    training=soap_training(steps=round(effort * 36000)),
)
tube_model = ftx.cached_model("wdno-shock-tube", recipe, retrain=retrain, quick=quick)
FIELDS = ["density", "velocity", "pressure"]


def solve_on_stored_grid(data, **gas_options):
    """Solve from the first frame of data, with one cell for each stored point."""
    state = np.stack([data[field].isel(time=0) for field in FIELDS], axis=-2)
    solution = np.asarray(ftx.solve_gas(state, data.time.values, **gas_options))
    return data[FIELDS].copy(data=dict(zip(FIELDS, np.moveaxis(solution, -2, 0), strict=True)))


tube_test = tubes.generate(cases, seed=2)
tube_predictions = {
    "autoregressive model": tube_model.predict(tube_test),
    "the same, no diffusion": tube_model.predict(tube_test, sampler=no_diffusion),
    "solver, 128 cells": solve_on_stored_grid(tube_test, length=2, gamma=gamma),
}


# %% tags=["hide-input", "nbval-ignore-output"]
def compute_case_mse(prediction, frames=slice(None)):
    """The MSE of each field and case, of shape (field, case)."""
    pairs = ((prediction[field][:, frames], tube_test[field][:, frames]) for field in FIELDS)
    return np.array([metrics.mse(*pair) for pair in pairs])


tube_mse = {label: compute_case_mse(output) for label, output in tube_predictions.items()}
sampled_tubes, cut_frame = tube_predictions["autoregressive model"], tubes.frames // 4
median_index = np.argsort(tube_mse["autoregressive model"].mean(0))[cases // 2]
figure, grid = plt.subplots(4, 3, figsize=(8, 7.6), sharex=True)
for axes, field in zip(grid.T, FIELDS, strict=True):
    reference, predicted = tube_test[field][median_index], sampled_tubes[field][median_index]
    limits = float(reference.min()), float(reference.max())
    plots.field(axes[0], reference, f"{field}: truth", limit=limits)
    mesh = plots.field(axes[1], predicted, "autoregressive model", limit=limits)
    figure.colorbar(mesh, ax=axes[:2], label=field, aspect=35)
    mesh = plots.field(axes[2], predicted - reference, "error")
    figure.colorbar(mesh, label=f"{field} error")
    axes[0].axhline(float(tube_test.time[cut_frame]), color="w", ls=":", lw=1)
    for ax in axes[:3]:
        ax.label_outer()
    axes[3].plot(tube_test.x, reference[cut_frame], label="truth", **plots.TRUTH_LINE_STYLE)
    axes[3].plot(tube_test.x, predicted[cut_frame], lw=1, label="autoregressive model")
    axes[3].set(xlabel="x", title=f"{field} at t = {tube_test.time[cut_frame]:.1f}")
figure.legend(*axes[3].get_legend_handles_labels(), loc="outside lower center", ncols=2)
plt.show()
table(
    [f"MSE on {cases} test cases", *FIELDS, "mean", "mean for t ≤ 0.1"],
    [
        [
            label,
            *(f"{error:.2g}" for error in tube_mse[label].mean(1)),
            f"{tube_mse[label].mean():.3f}",
            f"{compute_case_mse(output, slice(cut_frame + 1)).mean():.3f}",
        ]
        for label, output in tube_predictions.items()
    ],
)
say(f"The model trained for {tube_model.run.seconds / 60:.0f} minutes on one core.")
if has_default_recipes:
    assert metrics.rel_l2(sampled_tubes.density, tube_test.density).median(skipna=False) < 0.04
if standard_run:
    assert tube_mse["autoregressive model"].mean() < 0.08
    assert tube_mse["the same, no diffusion"].mean() < 0.08
    assert tube_mse["autoregressive model"][0].mean() < tube_mse["solver, 128 cells"][0].mean() / 3

# %% [markdown]
# > **Figure 4 and table.** The test case with the median error, and a cut along the dotted line.
#
# Residual diffusion makes almost no difference, and by the benchmark's measure, the mean over the
# three fields, the network only ties with the solver on the same grid. But that mean hides two
# things. It is in physical units, so it is nearly all the pressure's, whose numbers are the
# largest. In the density, whose contacts the solver smears, the network is several times better.
# And in many cases the fast waves leave the tube early, after which the velocity and the pressure
# are nearly constant. The last column scores only the first quarter of the time. There the network
# leads, and later its errors accumulate.
#
# Hu et al. (2024) report an MSE of 0.2195 for the WDNO on PDEBench's own file. That is another
# model on another solver's data, so it indicates the scale of the errors and does not rank the two.
#
# ## Architectures at equal training time
#
# Would another network do as well? We train four on each problem, for about the same time on one
# core. Two are the autoregressive model with the gated backbone, with and without its wavelet
# transform. The latter stacks blocks of raw
# samples as channels, and so has the same size and receptive field. [The FNO and the WNO](05_wno)
# can either be autoregressive too or output all frames at once. For each we use the form that did
# better in short runs on validation cases: the WNO is autoregressive, and the FNO outputs all
# frames. On the shock tubes these runs are much shorter than the one above, so their errors are
# larger.

# %% tags=["hide-input"]
tube_network = partial(ftx.SteppingWDNO, levels=2, width=48)
autoregressive_wno = partial(ftx.WNO, frames="steps", width=16, levels=2)
timed_runs = {  # by problem: the training cases, and each model's settings and training steps
    ("advection", advection, 2048): {
        "wdno": (ftx.SteppingWDNO(backbone="gated"), 11500),
        "raw": (ftx.SteppingWDNO(backbone="gated", wavelet="raw"), 11500),
        "fno": (ftx.FNO(modes=48), 5000),
        "wno": (autoregressive_wno(), 10500),
    },
    ("shock-tube", tubes, 4096): {
        "wdno": (tube_network(), 8500),
        "raw": (tube_network(bounded_wavelet="raw"), 8500),
        "fno": (ftx.FNO(modes=24, width=64), 2500),
        "wno": (autoregressive_wno(wavelet="db2"), 10500),
    },
}
labels = {"wdno": "autoregressive model, gated", "raw": "the same, raw samples"}
for (task, problem, case_count), runs in timed_runs.items() if baselines else ():
    rows = []
    for key, (settings, step_count) in runs.items():
        training = soap_training(steps=round(effort * step_count))
        timed = ftx.Recipe(model=settings, problem=problem, cases=case_count, training=training)
        scores = ftx.cached_scores(f"{key}-{task}-timed", timed, seed=2, retrain=retrain)
        rows.append(
            [
                labels.get(key, key.upper()),
                f"{scores.parameters:,}",
                f"{scores.run.seconds - scores.run.compile_seconds:.0f}",
                f"{np.mean(list(scores.mse.values())):.1e}",
                f"{np.mean(list(scores.rel_l2.values())):.2%}",
            ]
        )
    if task == "advection":
        size = f"{2 * multiplier.size:,}"
        rows.append(
            ["Fourier multiplier", size, "no training", *advection_cells["Fourier multiplier"]]
        )
    table([task, "parameters", "seconds", "MSE", "rel. L2"], rows)

# %% [markdown]
# > **Tables.** The networks' scores are stored, from one training seed each and 128 test cases, and
# > `retrain=True` computes them again. The step counts were matched in time on one processor, and
# > the seconds are from another.
#
# On advection the multiplier beats all four networks. So the FNO's error is no fault of Fourier's
# basis, which is ideal here. This FNO, in this training time, just does not find the solution that
# least squares finds at once. Nearly all of the error lies in a few cases, so one run each does not
# rank the other three.
#
# On the shock tubes the autoregressive model has under half the rel. L2 of the two operators. Its
# lead is smaller in the MSE, which the few strongest shocks dominate. On both problems raw samples
# come within a factor of two of wavelets, which one seed cannot resolve. So these runs do not show
# that the basis matters. What the two variants share is a local convolutional step with unrolled
# training, which is the likelier cause of their lead. [The appendix](99_sources) compares this with
# the published ratio.
#
# ## Position, width and conservation
#
# An MSE cannot tell whether a shock is smeared, displaced or oscillating. On Sod's problem we can
# measure each defect separately, because we know exactly where the jumps are. The problem lies
# outside the benchmark's distribution, so we train a second model on Riemann problems near it, in
# which each density and pressure varies by a factor of up to 1.5. From here on we use the networks
# without diffusion.

# %%
sod_family = ftx.problems.sod_tubes()
recipe = ftx.Recipe(
    model=ftx.SteppingWDNO(levels=2),
    problem=sod_family,
    cases=1024,
    training=soap_training(steps=round(effort * 12000)),
)
sod_model = ftx.cached_model("wdno-sod", recipe, retrain=retrain, quick=quick)
sod_truth = sod_family.solve(sod_family.jumps(*np.array(sod_states)[:, None], 0.5)).isel(sample=0)
sod_runs = {
    "solver, 1,024 cells": sod_truth,
    "autoregressive model": sod_model.predict(sod_truth, sampler=no_diffusion),
    "solver, 128 cells": solve_on_stored_grid(sod_truth),
}

# %% tags=["hide-input", "nbval-ignore-output"]
OVERSAMPLING = 1000  # points of the exact solution in each of the 128 cells
dense_x = (np.arange(128 * OVERSAMPLING) + 0.5) / (128 * OVERSAMPLING)
dense_exact = evaluate_sod(dense_x, 0.2)
jump_indices = np.flatnonzero(np.diff(dense_exact[0]) < -0.01)  # the contact and the shock
exact_cell_means = dense_exact.reshape(3, 128, -1).mean(-1)


def measure_jump(density, jump_index):
    """Format the offset and the 10% to 90% width, both in cells, and the overshoot."""
    cell_indices = jump_index // OVERSAMPLING + np.arange(-7, 8)
    high, low = dense_exact[0, jump_index : jump_index + 2]
    fraction = (density[cell_indices] - low) / (high - low)
    monotone = np.maximum.accumulate(-fraction)
    foot, centre, top = np.interp([-0.1, -0.5, -0.9], monotone, cell_indices + 0.5)
    overshoot = max(fraction.max() - 1, -fraction.min(), 0)
    return f"{centre - jump_index / OVERSAMPLING:+.2f}", f"{foot - top:.1f}", f"{overshoot:.1%}"


columns, sod_mse = [], {}
figure, axes = plt.subplots(1, 2, figsize=(8, 3), width_ratios=[3, 2])
for ax in axes:
    ax.plot(dense_x, dense_exact[0], label="exact", **plots.TRUTH_LINE_STYLE)
for label, run in sod_runs.items():
    states = run[FIELDS].to_dataarray().values.astype(float)
    totals = to_conserved(*states).mean(-1)
    boundary_impulse = [0, (1 - 0.1) * 0.2, 0]  # pressure difference of the two ends, times t
    total_errors = totals[:, -1] / (totals[:, 0] + boundary_impulse) - 1
    sod_mse[label] = ((states[:, -1] - exact_cell_means) ** 2).mean()
    columns.append(
        [
            f"{sod_mse[label]:.1e}",
            *(entry for index in jump_indices for entry in measure_jump(states[0, -1], index)),
            *(f"{error:+.2%}" for error in total_errors),
        ]
    )
    if label in ("autoregressive model", "solver, 128 cells"):
        for ax in axes:
            ax.plot(run.x, states[0, -1], ".-", ms=3, lw=0.8, label=label)
axes[0].set(xlabel="x", ylabel="density")
axes[1].set(xlabel="x", ylabel="density", xlim=(0.62, 0.9), ylim=(0.1, 0.46))
axes[0].legend()
plt.show()
measures = [
    "MSE",
    *(f"{w} {m}" for w in ("contact", "shock") for m in ("offset", "width", "overshoot")),
    *(f"error of total {quantity}" for quantity in ("mass", "momentum", "energy")),
]
table(["at t = 0.2", *sod_runs], zip(measures, *columns, strict=True))
if has_default_recipes:
    assert sod_mse["autoregressive model"] < sod_mse["solver, 128 cells"] / 5

# %% [markdown]
# > **Figure 5 and table.** Sod's problem on 128 points, with the contact and the shock enlarged on
# > the right. The MSE is against the exact cell means, and an overshoot is a fraction of the jump.
# > Offsets and widths (from 10% to 90% of the jump) are in cells of this grid. The fine solver's
# > totals are not exact, because it stores means of the velocity and the pressure, not of $q$.
#
# The network learned from a solver with eight times as many points, and it inherits that solver's
# sharpness. Its contact is less than half as wide as the solver's on the network's own grid, and
# both jumps are within a fifth of a cell of their exact positions. The price is that nothing is
# guaranteed. It overshoots a little, and since it predicts increments and not fluxes, it conserves
# the totals only approximately.
#
# ## Where it fails: out-of-distribution inputs
#
# Why did we need a second model? We give Sod's problem, whose pressures are 1 and 0.1, to the
# benchmark's network, which has seen none below 10.


# %%
def predict_riemann_problem(left_state, right_state):
    """Return the solver's and the benchmark network's trajectories."""
    initial_state = tubes.jumps(np.array([left_state]), np.array([right_state]), 0.5)
    truth = tubes.solve(initial_state).isel(sample=0)
    return truth, tube_model.predict(truth, sampler=no_diffusion, check=False)


unscaled_truth, unscaled_prediction = predict_riemann_problem(*sod_states)

# %% tags=["hide-input"]
figure, axes = plt.subplots(1, 3, figsize=(8, 2.6))
for ax, field in zip(axes, FIELDS, strict=True):
    ax.plot(unscaled_truth.x, unscaled_truth[field][8], label="truth", **plots.TRUTH_LINE_STYLE)
    ax.plot(unscaled_truth.x, unscaled_prediction[field][8], label="autoregressive model")
    ax.set(xlabel="x", ylabel=field)
figure.legend(*ax.get_legend_handles_labels(), loc="outside upper center", ncols=2)
plt.show()
report_divergence({"autoregressive model": unscaled_prediction.diverged})

# %% [markdown]
# > **Figure 6.** The benchmark's network on Sod's problem, after only eight steps.
#
# The network's errors have an absolute size, set by its training data, and here they are as large
# as the fields. Nor does anything in it keep a pressure positive. The library's check for
# divergence does not detect this failure, since the values are finite and small. The Euler
# equations have a *scaling symmetry*: if we multiply the density and the pressure of a solution by
# one constant, we get another solution. The solver inherits that symmetry, but the network was
# never given it. Exercise 4 uses the symmetry to repair this prediction.

# %% tags=["remove-cell", "nbval-ignore-output"]
note = "The published figure is for another model, the WDNO, on PDEBench's own data."
advection_result = (
    f"{advection_cells['autoregressive model'][0]} "
    f"({advection_cells['the same, no diffusion'][0]} without diffusion)"
)
headline("Advection, autoregressive model", "MSE", advection_result, "2.9e-5 (Hu et al.)", note)
headline("Advection, Fourier multiplier", "MSE", advection_cells["Fourier multiplier"][0])
tube_result = (
    f"{tube_mse['autoregressive model'].mean():.3f} "
    f"({tube_mse['the same, no diffusion'].mean():.3f} without diffusion)"
)
headline("Shock tubes, autoregressive model", "MSE", tube_result, "0.2195 (Hu et al.)", note)
headline(
    "Shock tubes, solver on the same grid", "MSE", f"{tube_mse['solver, 128 cells'].mean():.3f}"
)

# %% [markdown]
# ## Summary
#
# - A linear equation with constant coefficients on a periodic domain is solved by a Fourier
#   multiplier, and least squares finds it more accurately than our networks do.
# - A shock is a weak solution. Conservation fixes its speed, by the Rankine-Hugoniot condition, and
#   dissipation selects the physical solution. A filter or an upwind flux can supply it.
# - The CFL condition limits a solver's time step, and the receptive field limits a network's.
# - An autoregressive network that learns from a fine solver keeps jumps sharper than a solver on
#   its own grid does, although its MSE over a long rollout need not be lower. Diffusion
#   contributes nothing to this.
# - The network conserves only approximately, and fails outside its training distribution.
#
# ## Exercises
#
# **1.** For a gas, the Rankine-Hugoniot condition is three equations for one speed $S$. Solve each
# for $S$, and check that all three agree at the shock of Sod's problem. What do they say about a
# jump across which $u$ and $p$ are continuous?
#
# :::{dropdown} Solution
# Each component gives $S = (F_R - F_L)/(q_R - q_L)$. The code takes the states just behind and
# ahead of the shock, at $x/t = 1.7$ and $1.8$. If only the density jumps, by $\delta$, then $q$
# jumps by $\delta\,(1, u, u^2/2)$ and $F$ by $u$ times that. All three equations give $S = u$, so a
# contact moves with the gas.
# :::

# %% mystnb={"code_prompt_show": "Show the solution's code"} tags=["hide-cell"]
shock_sides = to_conserved(*ftx.exact_riemann(*sod_states, np.array([1.7, 1.8])))
shock_speeds = np.diff(compute_flux(shock_sides)) / np.diff(shock_sides)
print("speeds:", *(f"{shock_speed:.4f}" for shock_speed in shock_speeds.ravel()))

# %% [markdown]
# **2.** For smooth solutions, $u_t + (u^2/2)_x = 0$ and $u_t + u\,u_x = 0$ are the same equation.
# Implement an upwind scheme for each form, and start both from a jump from 1 to 0 at $x = 0.25$.
# Where is the shock at $t = 1$?
#
# :::{dropdown} Solution
# The Rankine-Hugoniot speed is $1/2$, so it should be at $0.75$. The conservative scheme subtracts
# $C\,(u_i^2 - u_{i-1}^2)/2$ with $C = \Delta t/\Delta x$, and gets this right. The other subtracts
# $C\,u_i\,(u_i - u_{i-1})$. In every cell one of those two factors is zero, so its shock never
# moves, on any grid. Consistency with the PDE is not enough for a weak solution.
# :::

# %% mystnb={"code_prompt_show": "Show the solution's code"} tags=["hide-cell"]
conservative, nonconservative = np.where(x < 0.25, 1.0, 0.0), np.where(x < 0.25, 1.0, 0.0)
for _ in range(2 * len(x)):
    conservative[1:] -= 0.5 * np.diff(conservative**2 / 2)
    nonconservative[1:] -= 0.5 * nonconservative[1:] * np.diff(nonconservative)
print(f"conservative: shock at x = {x[conservative > 0.5].max():.2f}")
print(f"non-conservative: shock at x = {x[nonconservative > 0.5].max():.2f}")

# %% [markdown]
# **3.** Show that the upwind scheme for advection adds a diffusivity $U \Delta x\,(1 - C)/2$.
# Deduce its order of convergence at a contact, and compare with Figure 3.
#
# :::{dropdown} Solution
# A step moves the fraction $C$ of each cell's content by $\Delta x$ and leaves the rest, like a
# random walk. The displacement has the mean $C \Delta x = U \Delta t$, which is exact, and the
# variance $C\,(1 - C)\,\Delta x^2$. A diffusivity $\kappa$ adds the variance $2\kappa\,\Delta t$,
# so $\kappa = U \Delta x\,(1 - C)/2$. A jump therefore spreads over a width
# $\sqrt{\kappa t} \propto \sqrt{\Delta x}$, and the mean error is proportional to that width. The
# order is $1/2$, as Figure 3 finds for Rusanov's scheme on Sod's problem. A shock does better,
# because the flow into it from both sides holds its width at a few cells.
# :::
#
# **4.** Find the scalings of $\rho$, $u$, $p$ and $t$ that leave the Euler equations unchanged. Use
# them and *Galilean invariance*, the freedom to add a constant velocity, to bring Sod's problem
# into the benchmark's distribution.
#
# :::{dropdown} Solution
# Multiply $\rho$ by $a$ and $p$ by $b$. The terms $\rho u^2$ and $p$ must scale alike, so $u$ is
# multiplied by $\sqrt{b/a}$, and the time is divided by it. With $a = 8$ and $b = 100$, and an
# added velocity of 1, the two states become $(8, 1, 100)$ and $(1, 1, 10)$. The added velocity is
# needed because no training case starts at rest. The scaled states are in the training range, and
# the same network now has a small error. Undoing the scalings, and the shift that the added
# velocity causes, turns its prediction into one for Sod's states.
# :::

# %% mystnb={"code_prompt_show": "Show the solution's code"} tags=["hide-cell"]
scaled_truth, scaled_prediction = predict_riemann_problem((8, 1, 100), (1, 1, 10))
scaled_error = metrics.rel_l2(scaled_prediction.density, scaled_truth.density)
print(f"rel. L2 of the density: {scaled_error:.1%}")

# %% [markdown]
# **5.** Advection is linear. Is our model? Measure its error on profiles with peaks of 1, 4 and 16,
# although no training case exceeds 2.
#
# :::{dropdown} Solution
# The least-squares step is linear, and commutes with any scaling. The network's products are not,
# but training has kept them small, since they have nothing to correct. So the error stays small
# far outside the training data. Such a symmetry can also be built into all the layers, which is the
# subject of [the next chapter](12_waves).
# :::

# %% mystnb={"code_prompt_show": "Show the solution's code"} tags=["hide-cell"]
unit_profiles = (advection_test.u / abs(advection_test.u0).max("x"))[:16]
median_errors = {}
for peak in (1, 4, 16):
    u = advection_model.predict(u0=peak * unit_profiles[:, 0], sampler=no_diffusion, check=False).u
    median_errors[peak] = metrics.rel_l2(u, peak * unit_profiles).median(skipna=False)
    print(f"peak {peak}: median rel. L2 {median_errors[peak]:.2%}")

# %% tags=["remove-cell"]
assert not has_default_recipes or max(median_errors.values()) < 0.003

# %% [markdown]
# ## Further reading
#
# Toro (2009) develops Riemann solvers and the schemes that are built on them. Tadmor (1993) proves
# that spectral viscosity converges to the entropy solution of a scalar conservation law.
# Brandstetter et al. (2022) learn an autoregressive step by passing messages between neighbouring
# cells. Their network can represent finite-volume and WENO schemes, and unlike a convolution it
# applies to irregular meshes. Our network is not conservative; one that predicts the fluxes through
# the faces would be, as [the surrogate for smoke](14_smoke) is. We trained one model for each
# distribution of inputs. Poseidon (Herde et al., 2024) is a transformer operator that is instead
# pretrained on many compressible and incompressible flows, and then fine-tuned. The pointwise
# residual of [physics-informed training](06_piwno) does not exist at a shock, so such a loss would
# have to use the weak form.
#
# ## References
#
# - G. A. Sod, "A survey of several finite difference methods for systems of nonlinear hyperbolic
#   conservation laws", *Journal of Computational Physics* 27 (1978).
# - E. F. Toro, *Riemann Solvers and Numerical Methods for Fluid Dynamics* (Springer, third edition,
#   2009).
# - M. Takamoto et al., "PDEBench: An Extensive Benchmark for Scientific Machine Learning",
#   arXiv:2210.07182 (2022).
# - P. Hu et al., "Wavelet Diffusion Neural Operator", arXiv:2412.04833 (2024). Its figures are
#   quoted from secondary sources.
# - M. D. Panuco, four posts on Fourier methods, wavelets and neural operators, mdpan.dev (2026).
#   The fourth proposes Sod's problem as a test.
# - E. Tadmor, "Total variation and error estimates for spectral viscosity approximations",
#   *Mathematics of Computation* 60 (1993).
# - J. Brandstetter, D. E. Worrall and M. Welling, "Message Passing Neural PDE Solvers",
#   *International Conference on Learning Representations* (2022).
# - M. Herde et al., "Poseidon: Efficient Foundation Models for PDEs", arXiv:2405.19101 (2024).
