import json
import re
from itertools import takewhile
from pathlib import Path

import jax
import jupytext
import nbformat
import numpy as np
import papermill
import pytest
import xarray as xr

import ftxlib as ftx
from ftxlib import cli
from ftxlib._book import chapters, download
from ftxlib._core import paths
from tests.cell_isolation import isolate_hidden_cells

parametrize_chapters = pytest.mark.parametrize(
    "source", chapters.list_chapters(), ids=lambda path: path.stem
)

# The parameters that each quick run overrides: physical constants, or how a data file is sampled.
CHANGED = {
    "01_fourier": {"diffusivity": 0.03},
    "02_dft_fft": {"tone_gap": 20.0, "window": 128},
    "03_spectral_solver": {"viscosity": 0.015},
    "04_wavelets": {"viscosity": 0.002, "wavelet": "sym6"},
    "04b_neural_networks": {"viscosity": 0.025},
    "05_wno": {"viscosity": 0.015},
    "06_piwno": {"nagumo_diffusivity": 0.095, "allen_cahn_diffusivity": 0.015},
    "07_wdno": {"viscosity": 0.015},
    "07b_autoregressive": {"viscosity": 0.003},
    "08_ks_chaos": {"noise": 0.35},
    "08b_benchmarks": {"scenario": "diff_burgers"},
    "09_super_resolution": {"viscosity": 0.003},
    "10_control": {"viscosity": 0.015},
    "11_shocks": {"speed": 0.55, "gamma": 1.45},
    "12_waves": {"fastest": 5.5},
    "13_excitable": {"threshold": 0.06},
    "14_smoke": {"puff": 13.0},
    "15_weather": {"test_days": 6},
    "16_your_equation": {"b": 0.8},
    "17_your_data": {"time_stride": 2},
    "99_sources": {"viscosity": 0.015},
}
# HTML export is the same for all chapters, so one quick run tests it.
HTML_CHAPTER = "02_dft_fft"
MIN_FIGURE_COUNT = 3
APPENDIX = "99_sources"  # mostly tables


def get_code_sources(notebook):
    return [
        cell.source
        for cell in notebook.cells
        if cell.cell_type == "code" and "injected-parameters" not in cell.metadata.get("tags", ())
    ]


def get_compared_texts(baseline):
    """Return the printed and Markdown outputs that nbval compares, without the empty ones."""
    texts = [
        output.get("text") or output.get("data", {}).get("text/markdown", "")
        for cell in baseline.cells
        if "nbval-ignore-output" not in cell.metadata.tags
        for output in cell.outputs
    ]
    return [text for text in texts if text.strip()]


def load_shipped_model(name):
    return ftx.load(paths.get_checkpoint_directory() / name)


@parametrize_chapters
def test_baseline_matches_chapter_code_and_has_compared_outputs(source):
    baseline = nbformat.read(Path(__file__).parent / "baselines" / f"{source.stem}.ipynb", 4)
    expected = get_code_sources(jupytext.read(source))
    assert get_code_sources(baseline) == expected, "Run `make baselines`."
    assert sum(len(cell.outputs) for cell in baseline.cells) >= 5
    assert len(get_compared_texts(baseline)) >= 2


@pytest.mark.parametrize(
    ("name", "expected"),
    [("4", "04_wavelets"), ("4b", "04b_neural_networks"), ("10", "10_control")],
)
def test_find_chapter_takes_number_with_letter(name, expected):
    assert chapters.find_chapter(name).stem == expected


@parametrize_chapters
def test_papermill_finds_every_parameter(source, tmp_path):
    jupytext.write(jupytext.read(source), path := tmp_path / "chapter.ipynb")
    assert (
        papermill.inspect_notebook(path).keys() == chapters.read_default_parameters(source).keys()
    )


@pytest.mark.slow
@parametrize_chapters
def test_quick_run_executes_visible_cells_in_isolation_with_overrides(
    source, tmp_path, monkeypatch, capsys, find_external_file
):
    if source.stem == "15_weather":
        monkeypatch.setenv(
            "FTX_DATA", str(find_external_file(download.ERA5_FILENAME).parent.absolute())
        )
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("FTX_CHECKPOINTS", str(tmp_path / "none"))
    monkeypatch.setenv("JAX_DISABLE_MOST_OPTIMIZATIONS", "1")  # compilation dominates
    monkeypatch.setenv("MPLBACKEND", "Agg")  # as on many servers; figures must still be captured
    execute_notebook = papermill.execute_notebook
    monkeypatch.setattr(
        papermill,
        "execute_notebook",
        lambda notebook, *args, **kwargs: execute_notebook(
            isolate_hidden_cells(notebook), *args, **kwargs
        ),
    )
    overrides = CHANGED[source.stem]
    options = [
        argument for name, value in overrides.items() for argument in ("-p", name, str(value))
    ]
    if source.stem != HTML_CHAPTER:
        options.append("--no-html")
    cli.main(["run", source.stem, "-p", "quick", "True", *options])
    stdout = capsys.readouterr().out
    notebook_path = tmp_path / f"{source.stem}.ipynb"
    assert str(notebook_path) in stdout
    cells = nbformat.read(notebook_path, 4).cells
    outputs = [output.get("data", {}) for cell in cells for output in cell.get("outputs", ())]
    figure_count = sum("image/png" in output for output in outputs)
    assert figure_count >= (1 if source.stem == APPENDIX else MIN_FIGURE_COUNT)
    html_path = notebook_path.with_suffix(".html")
    assert html_path.exists() == (source.stem == HTML_CHAPTER)
    if source.stem == HTML_CHAPTER:
        assert str(html_path) in stdout
        assert html_path.read_text(encoding="utf-8").count('src="data:image/png') == figure_count

    assert not overrides.items() & chapters.read_default_parameters(source).items()
    (injected_source,) = [
        cell.source for cell in cells if "injected-parameters" in cell.metadata.tags
    ]
    assert all(
        f"{name} = {json.dumps(value)}" in injected_source for name, value in overrides.items()
    )
    if "cached_model(" in source.read_text(encoding="utf-8"):
        # The overrides reach the recipes: no later cell reassigns them.
        configs = (
            json.loads(path.read_bytes())
            for path in paths.get_cache_directory().glob("*/config.json")
        )
        problems = [config["run"]["recipe"]["problem"] for config in configs]
        assert set(overrides.values()) <= set(jax.tree.leaves(problems))


@pytest.mark.slow
def test_weather_chapter_explains_missing_data_file(tmp_path, monkeypatch):
    monkeypatch.setenv("FTX_DATA", str(tmp_path))
    notebook = chapters.execute_chapter(
        chapters.find_chapter("weather"), {}, tmp_path / "weather.ipynb"
    )
    visible_cells = [cell for cell in notebook.cells if "remove-cell" not in cell.metadata.tags]
    (output,) = [output for cell in visible_cells for output in cell.get("outputs", ())]
    assert "make data" in output.data["text/markdown"]


def write_laboratory_directory(directory):
    """Write 12 runs of different lengths with an obstacle as NaN, and a table of parameters."""
    directory.mkdir()
    x = xr.DataArray(np.linspace(0, 3, 12), dims="x")
    y = xr.DataArray(np.linspace(0, 2, 8), dims="y")
    rows = ["file,speed,decay rate,operator"]
    for number in range(1, 13):
        time = xr.DataArray(0.1 * np.arange(8 + number), dims="time")
        speed, rate = number / 6, 1 / number
        dye = np.exp(-rate * time) * np.sin(x - speed * time + number) * np.cos(y)
        dye = dye.where((x - 1) ** 2 + (y - 1) ** 2 > 0.2)
        xr.Dataset({"dye": dye}, {"time": time, "x": x, "y": y}).to_netcdf(
            directory / f"run{number}.nc"
        )
        rows.append(f"run{number}.nc,{speed},{rate},Ada")
    (directory / "parameters.csv").write_text("\n".join(rows))


@pytest.mark.slow
def test_your_data_chapter_reports_on_laboratory_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("JAX_DISABLE_MOST_OPTIMIZATIONS", "1")
    write_laboratory_directory(tmp_path / "lab")
    cli.main(["run", "your_data", "-p", "path", "lab", "-p", "quick", "True", "--no-html"])
    cells = nbformat.read(tmp_path / "17_your_data.ipynb", 4).cells
    text = "\n".join(
        output.get("text") or output.get("data", {}).get("text/markdown", "")
        for cell in cells
        for output in cell.get("outputs", ())
    )
    assert "Read 12 runs of 9 to 20 frames" in text
    assert "Inputs: u0, speed, decay rate\n" in text
    assert not re.search(r"\bnan\b", text)
    model = ftx.load(tmp_path / "lab-model")
    seconds = model.run.seconds - model.run.compile_seconds
    assert f"| {model.run.compile_seconds:.1f} | {seconds:.1f} |" in text
    cases = ftx.windows(ftx.read("lab", cases=1), 3)
    is_masked = model.predict(cases, check=False).u.isnull()
    np.testing.assert_array_equal(is_masked, cases.u.isnull())


def test_custom_equation_chapter_trains_first_model_in_under_25_visible_lines():
    cells = jupytext.read(chapters.find_chapter("your_equation")).cells
    sources = [
        cell.source
        for cell in takewhile(lambda cell: "## A parametric equation" not in cell.source, cells)
        if cell.cell_type == "code"
        and set(cell.metadata.get("tags", ())) <= {"nbval-ignore-output"}
    ]
    lines = [line for line in "\n".join(sources).splitlines() if line]
    assert any("ftx.train(" in line for line in lines)
    assert len(lines) < 25


def test_shipped_checkpoints_fit_size_budget():
    byte_count = sum(path.stat().st_size for path in paths.get_checkpoint_directory().rglob("*"))
    assert 0 < byte_count < 45e6


@pytest.mark.slow
def test_shipped_burgers_model_is_accurate_on_unseen_cases():
    truth = ftx.problems.burgers().generate(128, seed=20270102)
    prediction = load_shipped_model("wdno-burgers").predict(u0=truth.u0.values)
    assert ftx.metrics.rel_l2(prediction.u, truth.u).mean(skipna=False) < 0.003


@pytest.mark.slow
def test_shipped_burgers_model_samples_with_at_least_four_steps():
    model = load_shipped_model("wdno-burgers")
    u0 = ftx.problems.burgers().generate(1, seed=20270102).u0.values
    sample = model.predict(u0=u0).u.values
    # A one-step sampler returns the conditional mean, which does not depend on the seed.
    assert np.abs(model.predict(u0=u0, seed=1).u.values - sample).max() > 1e-5
    for step_count in (1, 2, 3):
        coarse_sample = model.predict(u0=u0, sampler=ftx.Sampler(steps=step_count)).u.values
        assert np.abs(coarse_sample - sample).max() > 1e-5


@pytest.mark.slow
def test_shipped_operators_are_accurate_on_unseen_cases():
    truth = ftx.problems.burgers_end_point().generate(128, seed=20270102)
    prediction = load_shipped_model("wno-burgers").predict(u0=truth.u0.values)
    assert ftx.metrics.rel_l2(prediction.uT, truth.uT).mean(skipna=False) < 0.003
    truth = ftx.problems.poisson().generate(128, seed=20270102)
    prediction = load_shipped_model("piwno-poisson-physics").predict(f=truth.f.values)
    assert 100 * ftx.metrics.rel_mse(prediction.u, truth.u).mean(skipna=False) < 0.0469 / 20


@pytest.mark.slow
@pytest.mark.parametrize(("name", "limit"), [("ks", 0.02), ("kdv", 0.03), ("nls", 0.03)])
def test_shipped_trajectory_models_are_accurate_on_unseen_cases(name, limit):
    truth = getattr(ftx.problems, name)().generate(128, seed=20270103)
    prediction = load_shipped_model(f"wdno-{name}").predict(u0=truth.u0.values)
    assert ftx.metrics.rel_l2(prediction.u, truth.u).mean(skipna=False) < limit


@pytest.mark.slow
@pytest.mark.parametrize("name", ["burgers", "ks"])
def test_shipped_spectral_models_stay_bounded_for_100_training_horizons(name):
    truth = ftx.problems.apebench(scenario=f"diff_{name}").generate(2, seed=20270103).u
    u = load_shipped_model(f"wdno-apebench-{name}").predict(u0=truth[:, 0], frames=5001).u
    assert abs(u).max(skipna=False) < 4 * abs(truth).max()


@pytest.mark.slow
@pytest.mark.parametrize(("name", "limit"), [("advection", 1.5e-5), ("shock-tube", 0.1)])
def test_shipped_discontinuity_models_are_accurate_on_unseen_cases(name, limit):
    truth = getattr(ftx.problems, name.replace("-", "_"))().generate(128, seed=20270103)
    sample = load_shipped_model(f"wdno-{name}").predict(truth)
    errors = [ftx.metrics.mse(sample[field], truth[field]).values for field in sample]
    assert np.mean(errors) < limit


@pytest.mark.slow
def test_shipped_controller_predicts_and_controls_unseen_cases():
    problem = ftx.problems.forced_burgers()
    truth = problem.generate(32, seed=20270103)
    u0, u = truth.u0.values, truth.u.values
    model = load_shipped_model("wdno-forced-burgers")
    assert ftx.metrics.mse(model.predict(u0=u0, f=truth.f.values).u, u).mean(skipna=False) < 7e-5
    f = model.control(u0=u0, target=u[:, -1]).f.values
    cost = ((problem.solve(u0, f) - u)[:, -1] ** 2).mean() + 2e-5 * (f**2).sum() / len(f)
    uncontrolled_cost = (u[:, -1] ** 2).mean()  # an approximation
    assert cost < 0.025 * uncontrolled_cost
