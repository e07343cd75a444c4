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
# # 7b. Autoregressive surrogates
#
# A solver does not compute a trajectory all at once. It repeats one short time step. Can a network
# learn that step, and what happens to its errors when we repeat it?
#
# The [WDNO](07_wdno) generates a fixed number of frames together, and has to learn the evolution to
# each of them. A network that learns only the step gets a training example from every pair of
# frames, and runs for as long as we like. The price is that it must take its own output as input.
# In this chapter we derive how its errors then grow, build such a network, and compare four ways to
# train it. Then we meet the library's version, on which most of the later chapters rely.
#
# The chapter runs in about a minute on one CPU core. That includes the training of our own
# networks, while the library's model has stored weights. The text describes the default parameters;
# its measured numbers are computed by each run.

# %% tags=["parameters"]
viscosity = 0.002  # of Burgers' equation; 0.0005 or more
example_steps = 1000  # training steps of our network; each fine-tuning takes a third as many
noise_std = 0.003  # of the injected noise
seed = 0  # of all training runs
cases = 128  # test cases
retrain = False  # True ignores the stored weights
quick = False  # True runs everything at a small size

# %%
from functools import partial

import jax
import jax.numpy as jnp
import matplotlib.pyplot as plt
import numpy as np
import optax
from flax import nnx

import ftxlib as ftx
from ftxlib import plots
from ftxlib.metrics import rel_l2
from ftxlib.notebook import has_default_parameters, plot_diagram, say, table

plots.use_style()

# %% tags=["remove-cell"]
standard_run = has_default_parameters("07b_autoregressive", globals())

# %% tags=["remove-cell", "quick"]
if quick:
    cases, example_steps = 4, 10

# %% [markdown]
# We take Burgers' equation, $u_t + u u_x = \nu u_{xx}$, on a periodic domain, with a fifth of the
# last chapter's viscosity. Its fronts are then thinner than a cell of our 64 points. The data are
# samples of the exact solution, in 32 frames.

# %%
problem = ftx.problems.burgers_fronts(viscosity=viscosity)
trajectories = problem.generate(128, seed=0).u.values
test = problem.generate(cases, seed=2)
print("training trajectories (cases, frames, points):", trajectories.shape)

# %% tags=["hide-input"]
example_index = min(3, cases - 1)  # a case whose front moves
example = test.u[example_index]
figure, (left, right) = plt.subplots(1, 2)
figure.colorbar(plots.field(left, example, "a trajectory"), label="u")
right.plot(test.x, example[12], ".-", label="$u^{12}$")
right.plot(test.x, example[13] - example[12], ".-", label="$u^{13} - u^{12}$")
right.set(xlabel="x", ylabel="u", title="a frame and its increment")
right.legend()
plt.show()

# %% [markdown]
# > **Figure 1.** A test case. From one frame to the next, the field changes little, except at
# > the fronts.
#
# ## The one-step map
#
# Write $u^n$ for the frame at time $n\,\Delta t$. Suppose that a frame holds the whole state, and
# that the equation is *autonomous*, which means that it does not change with time. Then one map $M$
# takes every frame to the next, $u^{n+1} = M(u^n)$. (On our coarse grid this is only nearly true,
# since the samples do not quite determine where a front lies within its cell.) We approximate $M$
# by a network $M_\theta$, and iterate:
#
# $$ \tilde u^0 = u^0, \qquad \tilde u^{n+1} = M_\theta(\tilde u^n). $$
#
# A model that stands in for a solver is a *surrogate*. One that is fed its own output is
# *autoregressive*, and the trajectory that it produces is a *rollout*.
#
# For a short step, $M$ is close to the identity. So we let the network predict only the increment:
#
# $$ M_\theta(u) = u + f_\theta(u). $$
#
# This is *residual prediction*. It has the form of Euler's method, with $f_\theta$ in the role of
# $\Delta t\,u_t$. An error of 1% in the network's output is now 1% of the increment, which away
# from the fronts is much smaller than the field. And if the last layer starts at zero, the
# untrained model keeps the state constant, so that its first rollouts cannot diverge.
#
# The equation is local and the same at every $x$, so $f_\theta$ is a [convolutional
# network](04b_neural_networks.ipynb#convolution-and-the-receptive-field). One convolution lifts $u$
# to a vector $v$ of channels at each point, and each of three *gated blocks* updates it:
#
# $$ v \;\leftarrow\; v + 0.3\,\tanh\big(\operatorname{silu}(W_1 * v)\,(W_2 * v)\big). $$
#
# Each $W*$ is a convolution over three neighbours, with a bias, and
# $\operatorname{silu}(y) = y/(1 + e^{-y})$ is a smooth ramp. The two factors, the *gate* and the
# *value*, are multiplied channel by channel. If one is an average and the other a difference, their
# product is a term like $u\,u_x$, which a plain activation function would have to approximate piece
# by piece. Products of products can grow very fast, so the $\tanh$ and the factor 0.3 bound each
# update. Finally, a linear layer projects the channels at each point to one number, the increment.
# In the code, a convolution is a linear layer on the stacked neighbours, and one such layer
# computes both $W_1 * v$ and $W_2 * v$.


# %%
def stack_neighbours(v):
    """Concatenate the channels of each point's neighbours; v is (batch, points, channels)."""
    return jnp.concatenate([jnp.roll(v, shift, axis=1) for shift in (-1, 0, 1)], axis=-1)


class StepNetwork(nnx.Module):
    def __init__(self, rngs, width=12, block_count=3):
        self.lift = nnx.Linear(3, width, rngs=rngs)
        self.blocks = nnx.List(
            nnx.Linear(3 * width, 2 * width, rngs=rngs) for _ in range(block_count)
        )
        self.project = nnx.Linear(width, 1, kernel_init=nnx.initializers.zeros, rngs=rngs)

    def __call__(self, u):
        v = self.lift(stack_neighbours(u[..., None]))
        for block in self.blocks:
            gate, value = jnp.split(block(stack_neighbours(v)), 2, axis=-1)
            v = v + 0.3 * jnp.tanh(nnx.silu(gate) * value)
        return u + self.project(v)[..., 0]


@partial(nnx.jit, static_argnames="step_count")
def roll_out(network, u0, step_count):
    """The frames 1 to step_count, of shape (batch, step_count, points)."""

    def advance(u, _):
        u = network(u)
        return u, u

    return jax.lax.scan(advance, u0, length=step_count)[1].swapaxes(0, 1)


# %% [markdown]
# `jax.lax.scan` is a loop whose body is compiled only once. The body returns a pair: the state for
# the next iteration, and an output. `scan` returns the last state, and all the outputs stacked
# along a new first axis.

# %% tags=["hide-input"]
plot_diagram(
    {
        "input": (0, 0, r"$\tilde u^n$", "data"),
        "lift": (1, 0, "lifting\nconvolution", "learned"),
        "blocks": (2.1, 0, "three gated\nblocks", "learned"),
        "project": (3.2, 0, "linear\nprojection", "learned"),
        "sum": (4.1, 0, "+", "fixed"),
        "output": (5, 0, r"$\tilde u^{n+1}$", "data"),
        "v": (0, 2.1, "$v$", "data"),
        "gate": (1, 1.75, "$W_1 *$", "learned"),
        "silu": (2, 1.75, "silu", "fixed"),
        "value": (1, 2.45, "$W_2 *$", "learned"),
        "product": (3, 2.1, "product,\n0.3 tanh", "fixed"),
        "block sum": (4.1, 2.1, "+", "fixed"),
        "next v": (5, 2.1, "$v$", "data"),
    },
    [
        ["input", "lift", "blocks", "project", "sum", "output"],
        ["input", (0.4, 0.65), (4.1, 0.65), "sum"],
        ["output", (5, -0.7), (0, -0.7), "input"],
        ["v", "gate", "silu", "product", "block sum", "next v"],
        ["v", "value", (2, 2.45), "product"],
        ["v", (0, 3), (4.1, 3), "block sum"],
    ],
)
plt.show()

# %% [markdown]
# > **Figure 2.** The one-step map (top), whose output returns as its next input, and one gated
# > block (below). Blue boxes have weights.
#
# ## The receptive field and the CFL condition
#
# Each of our four convolutions looks one point to each side, so an output depends on the inputs
# within $R = 4$ points, its *receptive field*. The true solution depends on whatever arrives during
# the step, its *domain of dependence*. If signals travel at speeds up to $c$, the first contains
# the second only if
#
# $$ \frac{c\,\Delta t}{\Delta x} \le R. $$
#
# Otherwise we could change the true output by changing an input that the network does not see, and
# no weights can be right for both inputs (exercise 2). Courant, Friedrichs and Lewy made this
# argument for explicit finite differences, where it is called [the CFL
# condition](11_shocks.ipynb#the-cfl-condition), and the left side is the *Courant number*. In
# Burgers' equation the speed is $u$ itself. (Viscosity acts at any distance, but ours has a
# negligible effect beyond a few cells in one step.)

# %%
cells_per_frame = float((test.time[1] - test.time[0]) / (test.x[1] - test.x[0]))
print(f"Courant number: {abs(trajectories).max() * cells_per_frame:.1f}")

# %% [markdown]
# That is too much for a three-point scheme, but well within our receptive field. A longer step
# needs more layers, or layers on a coarser grid.
#
# ## Error growth in a rollout
#
# There are two errors to tell apart. The *one-step error* $\delta^n = M_\theta(u^n) - u^{n+1}$ is
# made from a true frame. The *rollout error* $e^n = \tilde u^n - u^n$ is the one that we care
# about. Add and subtract $M_\theta(u^n)$ to relate them:
#
# $$ e^{n+1} = \big[M_\theta(u^n + e^n) - M_\theta(u^n)\big] + \delta^n. $$
#
# The bracket is the old error, propagated by the network. Suppose that the network stretches no
# distance by more than a factor $\Lambda$, its *Lipschitz constant*, and that
# $\lVert\delta^n\rVert \le \delta$ for all $n$. The triangle inequality gives
# $\lVert e^{n+1}\rVert \le \Lambda\,\lVert e^n\rVert + \delta$. From $e^0 = 0$, induction yields a
# geometric series:
#
# $$ \lVert e^n\rVert \le \delta\,(1 + \Lambda + \dots + \Lambda^{n-1})
# = \delta\,\frac{\Lambda^n - 1}{\Lambda - 1}. $$
#
# | | The bound | Typical of |
# |:--|:--|:--|
# | $\Lambda < 1$ | stays below $\delta/(1 - \Lambda)$ | diffusion, which damps old errors |
# | $\Lambda = 1$ | is $n\,\delta$ | waves, which transport them |
# | $\Lambda > 1$ | grows as $\Lambda^n$ | [chaos](08_ks_chaos), or an unstable network |
#
# This is the classical rule that a scheme converges if it is *consistent* (small $\delta$) and
# *stable* ($\Lambda \le 1 + C\,\Delta t$ for a constant $C$, so that $\Lambda^n \le e^{Ct}$ at the
# time $t = n\,\Delta t$, however short the step). Note that $\Lambda$ belongs to the network: it
# can exceed 1 even if the equation damps every perturbation. For small errors the bracket is
# $M_\theta'(u^n)\,e^n$, so what matters is the network's Jacobian matrix $M_\theta'$.
#
# ## Distribution shift
#
# The obvious loss is the size of $\delta^n$. It trains on true frames, which is called *teacher
# forcing*. But in a rollout the input is $u^n + e^n$, and the error may point in directions that no
# true frame has, such as ripples on the scale of the grid. The inputs in use then have another
# distribution than those in training, a *distribution shift*, and nothing has told the network what
# to do with them.
#
# A linear example shows how badly this can end. Let $M$ move smooth profiles by 1.3 cells, and let
# $M_\theta$ be a single convolution with seven weights, which we fit by least squares. A
# convolution [multiplies each Fourier mode](02_dft_fft.ipynb#convolution) by a number $g$, its
# *amplification factor*, and the squared norm of a field is a sum over its modes (Parseval's
# theorem). So here $\Lambda$ is just the largest $|g|$. The exact shift has $|g| = 1$ for every
# mode.
#
# We also try a first remedy, *noise injection*: add noise $\eta\,\varepsilon$ to each input, where
# $\varepsilon$ is standard normal, and leave the target as it is. The output changes by
# $\eta\,M_\theta'\,\varepsilon$, exactly for a linear model, and to first order in $\eta$ for a
# network. Expand the squared error. The cross term has zero mean, and the entries of $\varepsilon$
# are independent with unit variance, so the loss is
#
# $$ \mathbb E\,\lVert \delta^n + \eta\,M_\theta'\,\varepsilon \rVert^2
# = \lVert\delta^n\rVert^2 + \eta^2 \sum_{i,j} (M_\theta')_{ij}^2. $$
#
# The noise thus penalises the Jacobian, in all directions alike. In the directions of the training
# data, the first term dominates and keeps the fit accurate. In all others only the penalty acts,
# and it favours damping.


# %%
def fit_stencil(shift, radius, noise_std):
    """The weights that best move profiles of modes 1 to 6 by shift cells, and their error."""
    rng, modes = np.random.default_rng(0), np.arange(7)
    spectra = 10 * (modes > 0) * np.exp(2j * np.pi * rng.uniform(size=(256, 7)))
    u = np.fft.irfft(spectra, 64)
    targets = np.fft.irfft(spectra * np.exp(-2j * np.pi * modes * shift / 64), 64).ravel()
    noisy = u + noise_std * rng.normal(size=u.shape)
    inputs = np.stack([np.roll(noisy, j, axis=1).ravel() for j in range(-radius, radius + 1)], -1)
    weights = np.linalg.lstsq(inputs, targets)[0]
    return weights, np.linalg.norm(inputs @ weights - targets) / np.linalg.norm(targets)


stencils = {}
for label, std in {"no noise": 0, "noise injection": 1e-3}.items():
    stencils[label], error = fit_stencil(shift=1.3, radius=3, noise_std=std)
    amplification = abs(np.fft.rfft(stencils[label], 64)).max()
    print(f"{label}: training error {error:.0e}, largest |g| {amplification:.2f}")

# %% tags=["hide-input"]
figure, (left, right) = plt.subplots(1, 2)
final_errors = {}
for label, weights in stencils.items():
    left.plot(abs(np.fft.rfft(weights, 64)), label=label)
    phases = 2 * np.pi * 5 * (np.arange(64) - 1.3 * np.arange(81)[:, None]) / 64
    profiles = np.sin(phases).astype(np.float32)
    u, stencil_errors = profiles[0], []
    for profile in profiles[1:]:
        u = sum(w * np.roll(u, j) for j, w in enumerate(np.float32(weights), -3))
        stencil_errors.append(np.linalg.norm(u - profile) / np.linalg.norm(profile))
    right.semilogy(range(1, 81), stencil_errors, label=label)
    final_errors[label] = stencil_errors[-1]
left.axvspan(1, 6, color="k", alpha=0.08, lw=0)
left.axhline(1, color="k", ls=":", lw=1, label="exact")
left.set(xlabel="mode m", ylabel="amplification factor |g|")
left.legend(loc="lower left")
right.set(xlabel="step n", ylabel="rel. L2 error of the rollout")
right.legend()
plt.show()
assert final_errors["noise injection"] < 0.05 < 1 < final_errors["no noise"]

# %% [markdown]
# > **Figure 3.** Both fits are accurate on the modes of the training data (left, shaded). Without
# > noise, the fit amplifies the others. In a rollout of mode 5 in single precision (right),
# > round-off is enough to excite them.
#
# The fit with the smaller one-step error is the one that diverges. Noise injection gave up some
# consistency, and gained stability.
#
# ## Unrolled training
#
# White noise is only a rough model of a network's errors. We get the real ones by letting the
# network make them. *Unrolled training* cuts a window of $K + 1$ frames from a trajectory, rolls
# out from the first, and compares with the rest:
#
# $$ \operatorname{loss}(\theta) = \Big(\mathbb E\,\frac1K \sum_{j=1}^{K}
# \big\langle (M_\theta^{\,j}(u^n) - u^{n+j})^2 \big\rangle\Big)^{1/2}. $$
#
# Here $M_\theta^{\,j}$ is $j$ applications of the network, the angle brackets are a mean over the
# points, and $\mathbb E$ is one over a batch of windows. (The root keeps the gradient from
# shrinking with the error.) With $K = 1$ this is the one-step loss. With $K = 2$, the second error
# is about $M_\theta'\,\delta^n + \delta^{n+1}$. So the loss now contains the Jacobian, in just the
# directions in which the network errs, and it rewards errors that the next step damps or cancels.
# The gradient flows back through all $K$ steps, at $K$ times the cost in time and memory. We take
# $K = 4$.
#
# The *pushforward trick* (Brandstetter et al., 2022) is a cheaper compromise. It takes two steps,
# but treats the result of the first as data, through which no gradient flows. That is noise
# injection with the network's own error as the noise. One loss function therefore serves all four
# methods, which differ only in their batches.


# %%
def sample_windows(rng, step_count, batch_size=16):
    """Consecutive frames, of shape (batch_size, step_count + 1, points)."""
    case_indices = rng.integers(len(trajectories), size=(batch_size, 1))
    first_frames = rng.integers(trajectories.shape[1] - step_count, size=(batch_size, 1))
    return trajectories[case_indices, first_frames + np.arange(step_count + 1)]


def sample_batch(method, network, rng):
    windows = sample_windows(rng, {"pushforward": 2, "unrolled": 4}.get(method, 1))
    if method == "noise injection":
        windows[:, 0] += noise_std * rng.normal(size=windows[:, 0].shape)
    if method == "pushforward":
        windows[:, 1:2] = roll_out(network, windows[:, 0], 1)
        windows = windows[:, 1:]
    return windows


def compute_loss(network, windows):
    rollout = roll_out(network, windows[:, 0], windows.shape[1] - 1)
    return jnp.sqrt(jnp.mean((rollout - windows[:, 1:]) ** 2))


@nnx.jit
def train_step(network, optimizer, windows):
    loss, gradients = nnx.value_and_grad(compute_loss)(network, windows)
    optimizer.update(network, gradients)
    return loss


def train_network(network, get_batch, adam, step_count):
    """Train a copy of network on the windows from get_batch(network, rng)."""
    network, rng = nnx.clone(network), np.random.default_rng(seed)
    optimizer = nnx.Optimizer(network, adam, wrt=nnx.Param)
    for _ in range(step_count):
        train_step(network, optimizer, get_batch(network, rng))
    return network


# %% [markdown]
# An untrained network's errors say little about a trained one's. So we first train on single steps,
# which is cheap. Then we *fine-tune* a copy with each method, for the same number of steps, at a
# tenth of the learning rate.

# %%
adam = optax.adam(optax.cosine_decay_schedule(2e-2, example_steps))
pretrained = train_network(
    StepNetwork(nnx.Rngs(seed)), partial(sample_batch, "one-step"), adam, example_steps
)

tuning_steps = example_steps // 3
tuning_adam = optax.adam(optax.cosine_decay_schedule(2e-3, tuning_steps))
networks = {
    method: train_network(pretrained, partial(sample_batch, method), tuning_adam, tuning_steps)
    for method in ("one-step", "noise injection", "pushforward", "unrolled")
}


def predict_trajectories(network, truth):
    """The rollout from the first frame of truth, as a labelled array like it."""
    u0 = truth.values[:, 0]
    rollout = roll_out(network, u0, truth.sizes["time"] - 1)
    return truth.copy(data=np.concatenate([u0[:, None], rollout], axis=1))


rollouts = {method: predict_trajectories(network, test.u) for method, network in networks.items()}


# %% tags=["remove-input", "nbval-ignore-output"]
def compute_error(u, truth=test.u):
    return float(rel_l2(u, truth).mean(skipna=False))


def predict_single_steps(network):
    """Each frame after the first, predicted from the true frame before it."""
    frames = [roll_out(network, u, 1) for u in test.u.values.swapaxes(0, 1)[:-1]]
    return test.u[:, 1:].copy(data=np.concatenate(frames, axis=1))


single_steps = {method: predict_single_steps(network) for method, network in networks.items()}
step_errors = {method: compute_error(u, test.u[:, 1:]) for method, u in single_steps.items()}
rollout_errors = {method: compute_error(u) for method, u in rollouts.items()}
growth = {method: rollout_errors[method] / step_errors[method] for method in networks}
table(
    ["fine-tuning", "one-step rel. L2", "rollout rel. L2", "their ratio"],
    [
        [m, f"{step_errors[m]:.2%}", f"{rollout_errors[m]:.2%}", f"{growth[m]:.1f}"]
        for m in networks
    ],
)
say(
    "Against further one-step training, unrolling changes the one-step error by "
    f"{step_errors['unrolled'] / step_errors['one-step'] - 1:+.0%}, and the rollout error by "
    f"{rollout_errors['unrolled'] / rollout_errors['one-step'] - 1:+.0%}."
)
assert np.isfinite(list(rollout_errors.values())).all()
assert not standard_run or max(rollout_errors.values()) < 0.035
assert not standard_run or growth["unrolled"] < 0.9 * growth["one-step"]

# %% tags=["hide-input"]
figure, axes = plt.subplots(1, 2, sharey=True)
for ax, method in zip(axes, ("one-step", "unrolled"), strict=True):
    deltas, rollout_rms = (
        np.sqrt(((u - test.u[:, 1:]) ** 2).mean("x", skipna=False))
        for u in (single_steps[method], rollouts[method][:, 1:])
    )
    for label, values, style in [
        ("sum of one-step errors", deltas.cumsum("time"), "k:"),
        ("rollout error", rollout_rms, "C0.-"),
        ("one-step error", deltas, "C1.-"),
    ]:
        ax.semilogy(range(1, test.sizes["time"]), values.mean("sample"), style, label=label)
    ax.set(xlabel="step n", title=f"{method} fine-tuning")
axes[0].set_ylabel("RMS error")
figure.legend(*axes[0].get_legend_handles_labels(), loc="outside lower center", ncols=3)
plt.show()

# %% [markdown]
# > **Figure 4.** Errors by step, averaged over the test cases. The dotted line is the bound for
# > $\Lambda = 1$, with each step's own error in place of $\delta$: the sum of the one-step errors
# > so far.
#
# Unrolling gives up one-step accuracy for slower error growth, so the one-step error is the wrong
# criterion by which to select a model. The gain is modest here, and from a single training seed we
# should not rank methods that differ by a few percent. Burgers' equation is dissipative: its fronts
# absorb the perturbations that run into them, and even the one-step network stays well below the
# bound. Noise injection has no instability to cure here, and only perturbs the fit. The remedies
# matter most where nothing damps the errors, as in Figure 3 and for [dispersive waves](12_waves).
#
# ## The library's autoregressive model
#
# `ftx.SteppingWDNO`, which we call the *autoregressive model*, has two *backbones*, or networks for
# the step. Despite its name it is not the WDNO of Hu et al. (2024), which generates whole
# trajectories. [The spectral backbone](08b_benchmarks) is for smooth periodic fields. Here we
# select the gated one, a larger network of the kind that we built, which suits sharp fronts.
#
# It reads the wavelet coefficients $\mathcal W \tilde u^n$, with the subbands as channels, and
# predicts the mean $\mu$ of the increment's coefficients. Its gated blocks have 32 channels, and a
# third convolution:
#
# $$ v \;\leftarrow\; v + 0.3\,W_3 * \operatorname{clip}\big(\operatorname{silu}(W_1 * v)\,
# (W_2 * v)\big), $$
#
# with the soft limit $\operatorname{clip}(y) = 4\tanh(y/4)$. Each block thus looks two positions to
# each side, and the lifting one more, on a grid that each level of the transform has halved. The
# receptive field is `(2 * layers + 1) * 2**levels` points to each side, or 14 with the default
# three blocks (`layers`) and one level, plus the overlap of the wavelets.
#
# It trains with noise injection and unrolling together. With
# $M_\theta(u) = u + \mathcal W^{-1}\mu$, the error of one window is
#
# $$ E_\mu^2 = \frac13 \sum_{j=1}^{3}
# \big\langle (M_\theta^{\,j}(u^n + \eta\,\varepsilon) - u^{n+j})^2 \big\rangle. $$
#
# The noise level $\eta$ is random, up to 0.5% of the field's standard deviation. Early frames are
# chosen more often, since their errors persist longest, and so are frames with high peaks, which
# are rare.
#
# ## Residual diffusion
#
# If a frame does not determine the next, we want to sample the step. Generating the whole increment
# from noise would waste the accurate mean that we have. So the network also predicts a standard
# deviation $s$ for each coefficient, and [a diffusion model](07_wdno) samples only the
# *standardised residual* $r$:
#
# $$ \tilde u^{n+1} = \tilde u^n + \mathcal W^{-1}(\mu + s\,r). $$
#
# This is *residual diffusion* (Mardani et al., 2023). Since $r$ has a size of about 1, and its
# errors are scaled down by $s$, a very small denoiser will do. Ours has one gated block of eight
# channels, is conditioned on $\mu$ and $s$, and takes four sampler steps.

# %% tags=["hide-input"]
plot_diagram(
    {
        "input": (0, 0, r"$\tilde u^n$", "data"),
        "transform": (0.7, 0, r"$\mathcal{W}$", "fixed"),
        "network": (1.65, 0, "gated\nCNN", "learned"),
        "moments": (2.65, 0, r"$\mu$, $s$", "data"),
        "increment": (3.7, 0, r"$\mu + s\,r$", "fixed"),
        "inverse": (4.65, 0, r"$\mathcal{W}^{-1}$", "fixed"),
        "sum": (5.4, 0, "+", "fixed"),
        "output": (6.15, 0, r"$\tilde u^{n+1}$", "data"),
        "noise": (1.3, 1.1, r"noise $\varepsilon$", "data"),
        "denoiser": (2.65, 1.1, "denoiser,\n4 steps", "learned"),
        "residual": (3.7, 1.1, "$r$", "data"),
    },
    [
        ["input", "transform", "network", "moments", "increment", "inverse", "sum", "output"],
        ["input", (0, -0.7), (5.4, -0.7), "sum"],
        ["moments", "denoiser"],
        ["noise", "denoiser", "residual", "increment"],
    ],
)
plt.show()

# %% [markdown]
# > **Figure 5.** One step of the library's autoregressive model. Without diffusion, $r = 0$.
#
# Let $c$ be the coefficients of the true increment in a window's first step, so that the true
# residual is $r = (c - \mu)/s$. The whole loss is
#
# $$ \begin{aligned}
# \operatorname{loss}(\theta) &= \mathbb E\,[\,E_\mu + 0.01\,(E_s + E_r)\,], \\
# E_s &= \big\langle \sqrt2\,|c - \mu| / s + \ln s \big\rangle, \\
# E_r &= \big\langle (\tilde r - r)^2 / \sigma_\tau^2 \big\rangle.
# \end{aligned} $$
#
# Up to a constant, $E_s$ is the negative log-likelihood of a Laplace distribution with mean $\mu$
# and standard deviation $s$, whose density is $e^{-\sqrt2\,|c - \mu|/s}/(\sqrt2\,s)$. The
# derivative of its expectation is $1/s - \sqrt2\,\mathbb E\,|c - \mu|/s^2$, which vanishes at
# $s = \sqrt2\,\mathbb E\,|c - \mu|$. So $s$ learns the size of the error.
#
# $E_r$ is the denoising loss with
# [$v$-prediction](07_wdno.ipynb#what-the-network-predicts), where $\tilde r$ is the denoiser's
# estimate of $r$ from the noisy $\alpha_\tau r + \sigma_\tau\varepsilon$, at a random diffusion
# time $\tau$. The error of $\tilde r$ is $\sigma_\tau$ times that of the denoiser's output, hence
# the division by $\sigma_\tau^2$. A *stop-gradient* treats $\mu$ as a constant in $E_s$, and both
# $\mu$ and $s$ in $E_r$. Without it they could change so as to make $r$ easy to denoise, at the
# cost of accuracy.
#
# The sampled noise is one more one-step error, which the rollout accumulates (exercise 1). For
# deterministic equations the library therefore restrains it in three ways. It takes $s$ from a
# rollout without noise, so that noise cannot cause more noise. It caps $s$ at 0.5% of the field's
# standard deviation (`largest_spread`). And it multiplies the sampler's noise by a *temperature* of
# 0.4. `Sampler(steps=0)` turns the diffusion off altogether.
#
# We train with [SOAP](04b_neural_networks.ipynb#muon-and-soap), and with a learning rate that falls
# to zero as the square of the remaining steps (`decay=2`).

# %%
training = ftx.Training(
    steps=20000, batch_size=8, optimizer="soap", learning_rate=4e-3, decay=2, seed=seed
)
settings = ftx.SteppingWDNO(backbone="gated")
recipe = ftx.Recipe(model=settings, problem=problem, cases=2048, training=training)
model = ftx.cached_model("wdno-burgers-fronts", recipe, retrain=retrain, quick=quick)

sample = model.predict(u0=test.u0).u
mean = model.predict(u0=test.u0, sampler=ftx.Sampler(steps=0)).u

# %% tags=["remove-input", "nbval-ignore-output"]
parameter_count = sum(leaf.size for leaf in jax.tree.leaves(nnx.state(pretrained, nnx.Param)))
our_size = [f"{parameter_count:,}", f"{example_steps + tuning_steps:,}"]
library_size = [f"{model.parameters:,}", f"{training.steps:,}"]
table(
    ["model", "parameters", "training steps", "rollout rel. L2"],
    [
        ["our network, unrolled", *our_size, f"{rollout_errors['unrolled']:.2%}"],
        ["autoregressive model, no diffusion", *library_size, f"{compute_error(mean):.2%}"],
        ["autoregressive model", *library_size, f"{compute_error(sample):.2%}"],
    ],
)
say(f"A sample differs from the rollout without diffusion by {compute_error(sample, mean):.2%}.")
assert np.isfinite(compute_error(sample))
assert not standard_run or compute_error(mean) < compute_error(sample) < 0.01

# %% tags=["hide-input"]
predictions = {"our network": rollouts["unrolled"], "autoregressive model": sample}
plots.compare(example, {label: u[example_index] for label, u in predictions.items()})
plt.show()

# %% [markdown]
# > **Figure 6.** The case of Figure 1. The errors of both models lie along the fronts. Note the
# > scales of the error maps.
#
# The library's model is ahead, with more weights, data and training. Diffusion contributes nothing
# to that: the accuracy is that of the convolutional network, and with its capped noise the model is
# nearly deterministic. Do not read the differences between its samples as an estimate of its error.
# [The next chapter](08_ks_chaos) builds a model for that purpose.
#
# ## Where it fails
#
# Unrolling covers the states that the network's own errors produce. It does nothing for
# *out-of-distribution* initial conditions. Burgers' equation is *Galilean invariant*: if $u(t, x)$
# is a solution, so is $u(t, x - Ut) + U$, the same flow seen by a moving observer. This
# transformation is called a *boost*. It adds $U$ to the mean, but all our training cases have zero
# mean. We choose $U$ as one cell in each step, so that the exact solution is frame $n$ shifted by
# $n$ points, plus $U$, and the Courant number stays within both receptive fields.


# %%
def apply_boost(u, cell_count):
    """Add a velocity of cell_count cells in each step to u, of shape (cases, frames, points)."""
    frames = [np.roll(u[:, n], n * cell_count, axis=-1) for n in range(u.shape[1])]
    return np.stack(frames, axis=1) + cell_count / cells_per_frame


boosted, velocity = test.u.copy(data=apply_boost(test.u.values, 1)), 1 / cells_per_frame
boosted_rollouts = {
    "our network": predict_trajectories(networks["unrolled"], boosted),
    "autoregressive model": model.predict(u0=boosted.values[:, 0], check=False).u,
}

# %% tags=["remove-input", "nbval-ignore-output"]
boosted_errors = [
    compute_error(u - velocity, boosted - velocity) for u in boosted_rollouts.values()
]
say(
    f"Relative to the field without its mean, our network's error is now {boosted_errors[0]:,.0%}, "
    f"and the autoregressive model's {boosted_errors[1]:.0%}. They have learnt the step on the "
    "states that they saw, and not the equation."
)
assert np.isfinite(boosted_errors[1])
assert not standard_run or boosted_errors[1] > 3 * compute_error(sample)

# %% [markdown]
# ## Summary
#
# - An autoregressive surrogate learns the increment from one frame to the next, and iterates it. It
#   needs an autonomous system whose frames hold the whole state.
# - Its receptive field must contain the step's domain of dependence, as in the CFL condition.
# - The rollout error depends on the one-step error and on the network's stability. The one-step
#   loss controls only the first.
# - Noise injection, the pushforward trick and unrolled training expose the network to perturbed
#   inputs, and so put its Jacobian into the loss.
# - The library's model adds residual diffusion with capped noise. Its accuracy is that of its
#   convolutional network.
#
# In [a chaotic system](08_ks_chaos) even the exact map has $\Lambda > 1$, and no training can keep
# a rollout close to the truth for long.
#
# ## Exercises
#
# **1.** Let $e^{n+1} = \Lambda\,e^n + \delta^n$ for scalars, with $e^0 = 0$, where the $\delta^n$
# are independent, with zero mean and variance $\delta^2$. How does the RMS error grow? Can fresh
# noise at each step imitate a network that makes the same error at each step?
#
# :::{dropdown} Solution
# Since $\delta^n$ is independent of $e^n$, the cross term has zero mean, and the variances add:
# $\mathbb E\,(e^{n+1})^2 = \Lambda^2\,\mathbb E\,(e^n)^2 + \delta^2$. The geometric series gives
#
# $$ \mathbb E\,(e^n)^2 = \delta^2\,\frac{\Lambda^{2n} - 1}{\Lambda^2 - 1}. $$
#
# For $\Lambda = 1$ the RMS error is $\sqrt n\,\delta$, a random walk, while a repeated error gives
# $n\,\delta$. So noise of the right size for one step is too small by $\sqrt n$ after $n$ steps. No
# single noise level matches at all times.
# :::
#
# **2.** Use `fit_stencil` for a shift of 3.6 cells, with radii from 2 to 5 and noise of $10^{-3}$.
# The training error is small even where the CFL condition is violated. Why, and what goes wrong?
#
# :::{dropdown} Solution
# The profiles are so smooth that the points within the stencil nearly determine those outside it,
# and the fit *extrapolates*. That takes large weights of alternating sign, which amplify short
# waves, so $\Lambda$ is far above 1 and a rollout diverges within a few steps. The largest $|g|$
# approaches 1 only when the stencil surrounds the point from which the value comes.
# :::

# %% mystnb={"code_prompt_show": "Show the solution's code"} tags=["hide-cell"]
for radius in range(2, 6):
    weights, error = fit_stencil(shift=3.6, radius=radius, noise_std=1e-3)
    amplification = abs(np.fft.rfft(weights, 64)).max()
    print(f"radius {radius}: training error {error:.0e}, largest |g| {amplification:.1f}")

# %% [markdown]
# **3.** Take the scalar model $M_\theta(u) = \theta u$, and the loss
# $(M_\theta(M_\theta(u^0)) - y)^2$ of the second step alone, where $y$ is the true frame 2.
# Derive its gradient with full unrolling, and with the pushforward trick.
#
# :::{dropdown} Solution
# Write $\tilde u^1 = \theta u^0$ and $e = \theta\,\tilde u^1 - y$. By the chain rule,
#
# $$ \frac{\partial\operatorname{loss}}{\partial\theta} = 2e\,\Big(\tilde u^1
# + \theta\,\frac{\partial \tilde u^1}{\partial\theta}\Big) = 2e\,(\tilde u^1 + \theta u^0). $$
#
# The first term improves the second step for the input that it got. The second changes the first
# step so as to supply a better input, and its factor $\theta$ is the Jacobian. The pushforward
# trick keeps only the first, $2e\,\tilde u^1$. With $K$ steps the full gradient contains products
# of up to $K - 1$ Jacobians, which can explode if $\Lambda > 1$: one reason to keep $K$ small.
# :::
#
# **4.** Repair the failure on boosted cases by *data augmentation*: train on windows to which a
# boost of $-1$, 0 or 1 cells has been applied.
#
# :::{dropdown} Solution
# A boosted window is an exact solution too, so it costs no new data. We continue from the
# pretrained network, at the original learning rate, and with the one-step loss. The error on
# boosted cases falls to a few percent.
# :::


# %% mystnb={"code_prompt_show": "Show the solution's code"} tags=["hide-cell"]
def sample_boosted_batch(network, rng):
    thirds = np.array_split(sample_windows(rng, 1), 3)
    return np.concatenate(list(map(apply_boost, thirds, (-1, 0, 1))))


augmented = train_network(pretrained, sample_boosted_batch, adam, example_steps)
for label, network in {"without augmentation": pretrained, "with augmentation": augmented}.items():
    errors = rel_l2(predict_trajectories(network, boosted) - velocity, boosted - velocity)
    print(f"{label}: rel. L2 {errors.mean(skipna=False):.2g}")

# %% [markdown]
# ## Further reading
#
# Sanchez-Gonzalez et al. (2020) found noise injection to be one of the main determinants of long
# rollouts' accuracy. Brandstetter et al. (2022) relate the pushforward trick to the stability of
# classical schemes. Both use graph networks, which replace our convolutions on particles and
# irregular meshes. APEBench (Koehler et al., 2024) classifies the kinds of unrolled training, and
# compares them on many equations. PDE-Refiner (Lippe et al., 2023) uses denoising in another way
# than we did: to correct the weak, short waves of each predicted frame.
#
# Nothing in the error analysis depends on the architecture. An FNO or a WNO
# (`frames="steps"` in the library), a transformer operator or a pretrained model such as Poseidon
# (Herde et al., 2024) can be the one-step map. A global receptive field frees it from the CFL
# condition, but not from distribution shift.
#
# ## References
#
# - P. Hu et al., "Wavelet Diffusion Neural Operator", arXiv:2412.04833 (2024).
# - A. Sanchez-Gonzalez et al., "Learning to Simulate Complex Physics with Graph Networks",
#   *International Conference on Machine Learning* (2020).
# - J. Brandstetter, D. E. Worrall and M. Welling, "Message Passing Neural PDE Solvers",
#   *International Conference on Learning Representations* (2022).
# - M. Mardani et al., "Residual Corrective Diffusion Modeling for Km-scale Atmospheric
#   Downscaling", arXiv:2309.15214 (2023).
# - F. Koehler, S. Niedermayr, R. Westermann and N. Thuerey, "APEBench: A Benchmark for
#   Autoregressive Neural Emulators of PDEs", arXiv:2411.00180 (2024).
# - P. Lippe et al., "PDE-Refiner: Achieving Accurate Long Rollouts with Neural PDE Solvers",
#   arXiv:2308.05732 (2023).
# - M. Herde et al., "Poseidon: Efficient Foundation Models for PDEs", arXiv:2405.19101 (2024).
