PYTHON ?= python3
BIN := .venv/bin
ALL_CHAPTERS := $(basename $(notdir $(wildcard book/[0-9]*.py)))
CHAPTERS ?= $(ALL_CHAPTERS)
# GPU=1 installs JAX for CUDA 12. CUDA=13 selects that major version, and implies GPU=1.
GPU ?= $(if $(CUDA),1)
CUDA_EXTRA := $(if $(filter 1,$(GPU)),cuda$(or $(CUDA),12))
SETUP := .venv/installed $(CUDA_EXTRA:%=.venv/installed-%)
BENCHMARK_SETUP := .venv-bench/installed$(CUDA_EXTRA:%=-%)
# The PyTorch libraries and PyWavelets run on the CPU, so their benchmarks are skipped on a GPU.
BENCHMARKS ?= rates precision scaling solver solver_bounded solver_3d wdno_burgers control \
	data_scaling $(if $(filter 1,$(GPU)),,wavelets operators)
# The number of parallel chapters or test workers. One JAX process allocates most of a GPU's
# memory, and a checkpoint records its training time.
JOBS ?= $(if $(filter 1,$(GPU) $(RETRAIN)),1,2)
run_parallel = printf '%s\n' $(1) | sort -r | xargs -P $(JOBS) -I {}
run_chapters = $(call run_parallel,$(1)) $(BIN)/ftx run {} --no-html -o book/{}.ipynb
# One worker runs all tests of a file, so that a module-scoped fixture is built once.
# tests/conftest.py schedules the slowest files first.
PYTEST = $(BIN)/pytest -n $(JOBS) --dist loadfile --no-loadscope-reorder --durations 10
# The HTML build needs every notebook, including those outside CHAPTERS.
MISSING_NOTEBOOKS = \
	$(filter-out $(CHAPTERS) $(basename $(notdir $(wildcard book/*.ipynb))),$(ALL_CHAPTERS))
# Chapters and nbval start their kernels from this environment.
export PATH := $(CURDIR)/$(BIN):$(PATH)
export JUPYTER_PREFER_ENV_PATH := 1
unexport MPLBACKEND
# Tests and benchmarks start subprocesses, which need memory on the same GPU.
export XLA_PYTHON_CLIENT_PREALLOCATE ?= false

# Compilation dominates the run time of tests and chapters. They use one compilation cache, XLA's
# legacy CPU emitters where jaxlib has them, and LLVM's level 1, which halves the compilation time.
# Benchmarks use none of these, and retraining and GPUs keep the default level.
KEEPS_OPTIMIZATION := $(filter 1 update,$(GPU) $(RETRAIN) $(FTX_SHIPPED))
CACHED_TARGETS := book test test-slow nbval baselines
$(CACHED_TARGETS): export JAX_COMPILATION_CACHE_DIR ?= $(CURDIR)/.jax_cache
$(CACHED_TARGETS): export JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS ?= 0.1
$(CACHED_TARGETS): export XLA_FLAGS ?= $(shell ls -d .venv/lib/*/site-packages/jaxlib-0.10.* \
	>/dev/null 2>&1 && echo --xla_cpu_use_fusion_emitters=false) \
	$(if $(KEEPS_OPTIMIZATION),,--xla_backend_optimization_level=1)
# A cache entry that another job is still writing is recompiled.
$(CACHED_TARGETS): export PYTHONWARNINGS ?= ignore:Error reading persistent compilation cache entry
# OpenBLAS's threads busy-wait, which starves the other jobs.
$(CACHED_TARGETS): export OPENBLAS_NUM_THREADS ?= 1

ifneq ($(filter-out $(ALL_CHAPTERS),$(CHAPTERS)),)
$(error CHAPTERS must be a subset of $(ALL_CHAPTERS); got $(CHAPTERS))
endif
ifneq ($(filter-out 0 1,$(RETRAIN)),)
$(error RETRAIN must be 1 or 0, got $(RETRAIN))
endif
ifneq ($(filter-out 12 13,$(CUDA))$(word 2,$(CUDA)),)
$(error CUDA must be 12 or 13, got $(CUDA))
endif
ifeq ($(RETRAIN) $(FTX_SHIPPED),1 require)
$(error FTX_SHIPPED=require forbids training. Unset it, or omit RETRAIN=1)
endif

.PHONY: book data test test-slow test-pages nbval setup picture baselines checkpoints bench \
	bench-public requirements clean

# Retraining uses its own checkpoint and cache directories. Both start empty, so every model is
# trained once, and an interrupted run resumes from them. `pending` has a file for each unfinished
# chapter; if that directory is absent, the next call starts from scratch.
RETRAIN_DIRECTORY := .retrain
PENDING_DIRECTORY := $(RETRAIN_DIRECTORY)/pending
NEW_CHECKPOINTS := $(RETRAIN_DIRECTORY)/checkpoints

book: $(SETUP)
ifeq ($(RETRAIN),1)
	@if test -d $(PENDING_DIRECTORY); then \
		echo "Resuming. To start from scratch, delete $(RETRAIN_DIRECTORY)."; \
	else rm -rf $(RETRAIN_DIRECTORY); fi
	@mkdir -p $(PENDING_DIRECTORY) $(NEW_CHECKPOINTS) && touch $(CHAPTERS:%=$(PENDING_DIRECTORY)/%)
	set -e; data_directory=$$($(BIN)/python -c \
		'from ftxlib._core import paths; print(paths.get_data_directory())'); \
	export FTX_DATA="$$data_directory" FTX_CACHE="$$PWD/$(RETRAIN_DIRECTORY)/cache" \
		FTX_SHIPPED=update FTX_CHECKPOINTS="$$PWD/$(NEW_CHECKPOINTS)"; \
	$(call run_chapters,$(CHAPTERS))
else
	$(call run_chapters,$(CHAPTERS))
endif
	$(if $(MISSING_NOTEBOOKS),$(call run_chapters,$(MISSING_NOTEBOOKS)))
	$(BIN)/python -m book.gather
	$(BIN)/jupyter-book build . --warningiserror --keep-going --all --quiet
ifeq ($(RETRAIN),1)
	@rm -f $(CHAPTERS:%=$(PENDING_DIRECTORY)/%)
	@set -e; pending_chapters=$$(ls $(PENDING_DIRECTORY)); \
	destination=$${FTX_CHECKPOINTS:-book/checkpoints}; \
	if test -n "$$pending_chapters"; then \
		echo "$$destination is unchanged. Pending chapters:" $$pending_chapters; \
	else \
		if test "$$FTX_SHIPPED" = update; then cp -R $(NEW_CHECKPOINTS)/. "$$destination"; \
		else destination=$(NEW_CHECKPOINTS); fi; \
		rmdir $(PENDING_DIRECTORY); \
		echo "Retraining has finished. The checkpoints are in $$destination"; \
	fi
endif
	@echo "The book is in $(CURDIR)/_build/html/index.html"

# Downloads the weather chapter's data file. URL= selects a mirror.
data: $(SETUP)
	$(BIN)/ftx data $(if $(URL),--url "$$URL")

# The fast tests run tiny programs, so XLA's optimizations cost more time than they save.
test: $(SETUP)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	JAX_DISABLE_MOST_OPTIMIZATIONS=1 $(PYTEST) -m "not slow"
	$(MAKE) --no-print-directory nbval MARKERS="not slow"
	@echo "Ruff, mypy, pytest and nbval passed; their reports are above."

# Convergence, multi-process and end-to-end tests, and the nbval baselines of the later chapters.
test-slow: $(SETUP)
	$(PYTEST) -m slow
	$(MAKE) --no-print-directory nbval MARKERS=slow

# Opens the built book in Chromium. Run `make book` first.
test-pages: $(SETUP)
	$(BIN)/pytest tests/test_pages.py

nbval: $(SETUP)
	FTX_SHIPPED=require $(BIN)/pytest --nbval --nbval-current-env -n $(JOBS) --dist loadscope \
		--nbval-sanitize-with tests/baselines/sanitize.cfg -m "$(MARKERS)" tests/baselines

setup: $(SETUP)
	@echo "Ready. Activate the environment with: . $(BIN)/activate"

# Extracts the README's image: the first figure of a notebook that `make book` executed.
picture: $(SETUP)
	$(BIN)/python -c 'import base64, pathlib, nbformat; \
	cells = nbformat.read("book/14_smoke.ipynb", 4).cells; \
	images = (out.get("data", {}).get("image/png") for c in cells for out in c.get("outputs", ())); \
	pathlib.Path("book/_static/readme.png").write_bytes(base64.b64decode(next(filter(None, images))))'

# Records the chapters' current outputs as nbval's baselines.
baselines: $(SETUP)
	export FTX_SHIPPED=require; \
	$(call run_parallel,$(CHAPTERS)) $(BIN)/python tests/baselines/update.py {}

# Updates book/checkpoints: retrains the stale entries, or all of them with RETRAIN=1.
checkpoints: $(SETUP)
	FTX_SHIPPED=update $(MAKE) book JOBS=1

bench: $(BENCHMARK_SETUP)
	set -e; export PATH="$$PWD/.venv-bench/bin:$$PATH"; \
	for name in $(BENCHMARKS); do python -m benchmarks.$$name; done

# APEBench and PDE-Refiner's benchmark. TABLES= selects some of their tables.
bench-public: $(SETUP)
	$(BIN)/python -m benchmarks.public $(TABLES)

requirements:
	uv pip compile --quiet --universal --python-version 3.11 --all-extras --no-annotate \
		--custom-compile-command "make requirements" pyproject.toml -o requirements.txt

clean:
	rm -rf _build .jax_cache $(CHAPTERS:%=book/%.ipynb)

.venv/installed: requirements.txt pyproject.toml
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and \
	"PYTHON must be version 3.11 or later, got $(PYTHON). Example: make book PYTHON=python3.12")'
	test -x $(BIN)/pip || $(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --quiet -r requirements.txt -e .
	touch $@

# The wheels for CUDA 12 and 13 overwrite each other's files, so an environment holds only one.
other_cuda_stamps = $(filter-out $@,$(wildcard $(@D)/installed-cuda1[23]))
check_cuda_conflict = $(if $(and $(CUDA_EXTRA),$(other_cuda_stamps)),$(error $(@D) has JAX for \
	CUDA $(other_cuda_stamps:$(@D)/installed-cuda%=%), got CUDA=$(CUDA_EXTRA:cuda%=%). \
	Delete $(@D), or set CUDA to the installed version))

.venv/installed-cuda12 .venv/installed-cuda13: .venv/installed-%: .venv/installed
	$(check_cuda_conflict)
	$(BIN)/python -m pip install --quiet --constraint requirements.txt "jax[$*]"
	touch $@

# The reference libraries have a separate environment: they need other versions of two packages.
$(BENCHMARK_SETUP): requirements.txt benchmarks/requirements.txt
	$(check_cuda_conflict)
	test -x .venv-bench/bin/pip || $(PYTHON) -m venv .venv-bench
	grep -Ev '^(setuptools|exponax)' requirements.txt > .venv-bench/constraints.txt
	.venv-bench/bin/python -m pip install --quiet --constraint .venv-bench/constraints.txt \
		-r benchmarks/requirements.txt -e . $(CUDA_EXTRA:%="jax[%]")
	touch $@
