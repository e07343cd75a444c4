"""The autoregressive model on APEBench and on PDE-Refiner's Kuramoto-Sivashinsky benchmark.

python -m benchmarks.public                 every table, in about six hours on one core
python -m benchmarks.public apebench_1d     one table

Our finished runs are cached and interrupted ones resume, so a second call continues the first.
"""

import argparse
import time
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import equinox as eqx
import jax
import numpy as np
import optax
import trainax
import xarray as xr
from scipy.stats import gmean

import ftxlib as ftx
from benchmarks.measure import write_results
from ftxlib import LearnedEquation
from ftxlib._core import paths
from ftxlib.models.backbone import SOAP_DEFAULTS
from ftxlib.problems import apebench

TRAINING = ftx.Training(steps=10_000, batch_size=20, learning_rate=3e-3, decay=2)
SEEDS = (0, 1, 2)
TRAINING_CASE_COUNT, TEST_CASE_COUNT, TEST_SEED, TEST_FRAME_COUNT = 50, 30, 773, 101
NO_DIFFUSION = ftx.Sampler(steps=0)
LARGE_GRID_CASE_COUNT = 8  # a case of Kolmogorov flow takes half a minute to generate
LARGE_GRID_TRAINING = ftx.Training(batch_size=1, learning_rate=8e-3, decay=2)

# The best of the five networks of Koehler et al. (2024), and its score.
PUBLISHED_1D = {
    "diff_burgers": ("Res;26;8;relu", 0.0128),
    "diff_kdv": ("Dil;2;32;2;relu", 0.0769),
    "diff_ks": ("Dil;2;32;2;relu", 0.157),
    "diff_ks_cons": ("Res;26;8;relu", 0.242),
    "diff_disp": ("Conv;34;10;relu", 0.032),
}
SMALL_GRID_RECIPE = ftx.Recipe(
    model=ftx.SteppingWDNO(width=16),
    problem=apebench(scenario="diff_ks", axes=2, points=32),
    cases=TRAINING_CASE_COUNT,
    training=replace(TRAINING, steps=2000),
)
PUBLISHED_SMALL_GRID = 0.293
# Each scenario's backbone, its number of updates, and the published score.
LARGE_GRIDS: dict[apebench, tuple[Any, int, float]] = {
    apebench(scenario="phy_aniso_diff", axes=2): ("auto", 200, 0.016),
    apebench(scenario="diff_burgers", axes=2): (LearnedEquation(substeps=1), 1500, 0.053),
    apebench(scenario="phy_gs_type", axes=2): (
        LearnedEquation(products=3, degree=3, substeps=12, has_filters=True),
        1700,
        0.055,
    ),
    apebench(scenario="phy_kolm_flow", axes=2): (LearnedEquation(has_filters=True), 800, 0.688),
    apebench(scenario="diff_burgers", axes=3, points=32): (
        LearnedEquation(products=8, substeps=1, has_filters=True),
        1000,
        0.146,
    ),
}
# For scenarios whose settings changed after a score on the package's test cases.
TEST_SEEDS = {apebench(scenario="diff_burgers", axes=2): TEST_SEED + 1}
# The package's other 1D equations. Its remaining names are these with other defaults or units.
UNTUNED_SCENARIOS = (
    "diff_adv",
    "diff_diff",
    "diff_adv_diff",
    "diff_hyp_diff",
    "diff_four",
    "diff_burgers_sc",
    "diff_fisher",
)
HEADER = [
    "| scenario | published | ours | each seed | ratio | parameters | seconds |",
    "|:--|--:|--:|:--|--:|--:|--:|",
]
REFINER_TEST_CASE_COUNT, REFINER_TEST_SEED, REFINER_FRAME_COUNT = 128, 3, 200


def train_model(problem: apebench, seed: int) -> ftx.Model:
    recipe = ftx.Recipe(
        model=ftx.SteppingWDNO(),
        problem=problem,
        cases=TRAINING_CASE_COUNT,
        training=replace(TRAINING, seed=seed),
    )
    name = problem.scenario.removeprefix("diff_").replace("_", "-")
    return ftx.cached_model(f"wdno-apebench-{name}", recipe)


def format_row(problem: apebench, published: float | None, models: list[ftx.Model]) -> str:
    truth = replace(problem, frames=TEST_FRAME_COUNT).generate(
        TEST_CASE_COUNT, TEST_SEEDS.get(problem, TEST_SEED)
    )
    inputs = {f"{name}0": truth[name][:, 0] for name in truth}
    predictions = (
        model.predict(**inputs, frames=TEST_FRAME_COUNT, sampler=NO_DIFFUSION, check=False)
        for model in models
    )
    scores = [gmean(problem.compute_errors(prediction, truth)) for prediction in predictions]
    scores = np.nan_to_num(scores, nan=np.inf, posinf=np.inf)  # a diverged run is the worst
    median = np.median(scores)
    grid = f", {problem.axes}D, {problem.points} points" * (problem.axes > 1)
    cells = [
        f"`{problem.scenario}`{grid}",
        f"{published:g}" if published else "",
        f"{median:.2g}",
        ", ".join(f"{score:.2g}" for score in scores),
        f"{published / median:,.{int(published < 10 * median)}f}" if published else "",
        f"{models[0].parameters:,}",
        f"{np.median([model.run.seconds for model in models]):.0f}",
    ]
    return f"| {' | '.join(cells)} |"


def run_apebench_1d() -> Iterator[str]:
    yield from HEADER
    for scenario, (_, published) in PUBLISHED_1D.items():
        problem = apebench(scenario=scenario)
        yield format_row(problem, published, [train_model(problem, seed) for seed in SEEDS])


def run_apebench_untuned() -> Iterator[str]:
    yield from HEADER
    for problem in (apebench(scenario=scenario) for scenario in UNTUNED_SCENARIOS):
        yield format_row(problem, None, [train_model(problem, SEEDS[0])])


def train_small_grid_model(seed: int) -> ftx.Model:
    recipe = replace(SMALL_GRID_RECIPE, training=replace(SMALL_GRID_RECIPE.training, seed=seed))
    return ftx.cached_model("wdno-apebench-small-grid", recipe)


def run_apebench_small_grid() -> Iterator[str]:
    yield from HEADER
    models = list(map(train_small_grid_model, SEEDS))
    yield format_row(SMALL_GRID_RECIPE.problem, PUBLISHED_SMALL_GRID, models)


def train_large_grid_model(problem: apebench) -> ftx.Model:
    backbone, step_count, _ = LARGE_GRIDS[problem]
    recipe = ftx.Recipe(
        model=ftx.SteppingWDNO(backbone=backbone),
        problem=problem,
        cases=LARGE_GRID_CASE_COUNT,
        training=replace(LARGE_GRID_TRAINING, steps=step_count),
    )
    return ftx.cached_model("wdno-apebench-large-grid", recipe)


def run_apebench_large_grids() -> Iterator[str]:
    yield from HEADER
    for problem, (*_, published) in LARGE_GRIDS.items():
        yield format_row(problem, published, [train_large_grid_model(problem)])


def build_soap_for_pytrees() -> optax.GradientTransformation:
    """Our optimizer, with the spectral backbone's settings, for a network of the package."""
    training = replace(TRAINING, optimizer="soap", **SOAP_DEFAULTS)
    optimizer = training.build_optimizer(training.steps)

    def flatten(tree: Any) -> dict[str, jax.Array]:
        return {str(index): leaf for index, leaf in enumerate(jax.tree.leaves(tree))}

    def update(gradients: Any, state: Any, _: Any = None) -> tuple[Any, Any]:
        updates, state = optimizer.update(flatten(gradients), state)
        leaves = [updates[str(index)] for index in range(len(updates))]
        return jax.tree.unflatten(jax.tree.structure(gradients), leaves), state

    return optax.GradientTransformation(lambda tree: optimizer.init(flatten(tree)), update)


def run_apebench_baselines() -> Iterator[str]:
    yield "| scenario | network | published | its Adam | seconds | our SOAP | seconds |"
    yield "|:--|:--|--:|--:|--:|--:|--:|"
    for name, (network_name, published) in PUBLISHED_1D.items():
        scenario = apebench(scenario=name).build_scenario(
            test_temporal_horizon=TEST_FRAME_COUNT - 1, report_metrics="mean_nRMSE"
        )
        cells = [f"`{name}`", f"`{network_name}`", f"{published:g}"]
        for optimizer in (scenario.get_optimizer(), build_soap_for_pytrees()):
            initial_key, shuffle_key = jax.random.split(jax.random.PRNGKey(SEEDS[0]))
            trainer = trainax.trainer.SupervisedTrainer(
                scenario.get_train_data(),
                optimizer=optimizer,
                num_training_steps=TRAINING.steps,
                batch_size=TRAINING.batch_size,
            )
            start_time = time.perf_counter()
            network, _ = trainer(scenario.get_network(network_name, initial_key), shuffle_key)
            jax.block_until_ready(eqx.filter(network, eqx.is_array))
            seconds = time.perf_counter() - start_time
            errors = scenario.perform_tests(network, remove_singleton_axis=True)["mean_nRMSE"]
            cells += [f"{gmean(errors[0]):.2g}", f"{seconds:.0f}"]
        yield f"| {' | '.join(cells)} |"


def run_refiner() -> Iterator[str]:
    problem = ftx.problems.ks_refiner(frames=REFINER_FRAME_COUNT)
    truth = problem.generate(REFINER_TEST_CASE_COUNT, REFINER_TEST_SEED)
    yield "| model | correlation time | one-step error | parameters | minutes of training |"
    yield "|:--|--:|--:|--:|--:|"
    yield "| U-Net with an MSE loss (published) | 75.4 | | | |"
    yield "| PDE-Refiner (published) | 98.3 | | | |"
    for checkpoint in ("wdno-ks-refiner-spectral", "wdno-ks-refiner"):
        model = ftx.load(paths.get_checkpoint_directory() / checkpoint)
        inputs = {name: truth[name] for name in model.architecture.layout.inputs}
        u = model.predict(**inputs, frames=problem.frames, sampler=NO_DIFFUSION, check=False).u
        correlations = xr.corr(u, truth.u, "x").mean("sample", skipna=False).values
        has_stayed_correlated = np.logical_and.accumulate(correlations > 0.8)
        correlation_time = problem.time_step * (has_stayed_correlated.sum() - 1)
        error = ftx.metrics.rel_l2(u[:, 1], truth.u[:, 1]).mean(skipna=False)
        yield f"| `{checkpoint}` | {correlation_time:.1f} | {error:.1e} | {model.parameters:,} | {model.run.seconds / 60:.0f} |"


TABLES = {
    "apebench_1d": run_apebench_1d,
    "refiner": run_refiner,
    "apebench_untuned": run_apebench_untuned,
    "apebench_small_grid": run_apebench_small_grid,
    "apebench_large_grids": run_apebench_large_grids,
    "apebench_baselines": run_apebench_baselines,
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("tables", nargs="*", metavar="TABLE", help=", ".join(TABLES))
    names = parser.parse_args().tables or list(TABLES)
    if unknown_names := set(names) - set(TABLES):
        parser.error(f"unknown tables {sorted(unknown_names)}; choose from {list(TABLES)}")
    for name in names:
        write_results(name, list(TABLES[name]()), ["jax", "apebench"])


if __name__ == "__main__":
    main()
