# Every target sets up what it needs. `make study ARGS="--rows 1,14"` passes arguments on.
PYTHON ?= python3
DATA ?= ../shared/data/mpii
LAB_FOLDER ?= .
LOWEST ?= .lowest-env
export PATH := $(CURDIR)/.venv/bin:$(PATH)
install = .venv/bin/uv pip install --quiet --compile-bytecode --python .venv/bin/python --editable
run-notebooks = nbdev-test --n-workers 2 --skip-folder-re '^([_.]|experiments|benchmarks)'
run-tests = pytest -q -n 2 --dist loadfile
METADATA := settings.ini setup.py pyproject.toml

.PHONY: study lab docs read bench export
.PHONY: test lint types test-notebooks test-package test-lab test-site test-lowest

study: .venv/.base
	@.venv/bin/noisepose run $(ARGS)

# It opens a copy, so that playing changes no source. An upload is one message, of 10 MB by default.
lab: .venv/.dev
	@cd "$(LAB_FOLDER)" && mkdir -p runs && \
		{ test -e runs/explore.ipynb || cp "$(CURDIR)/nbs/explore.ipynb" runs; }
	cd "$(LAB_FOLDER)" && jupyter lab --ServerApp.root_dir=. runs/explore.ipynb \
		--ServerApp.tornado_settings="{'websocket_max_message_size': 250_000_000}" $(ARGS)

# IN_TEST keeps nbdev from rewriting the package's index, which a test may be reading.
docs: .venv/.dev .quarto-env
	IN_TEST=1 micromamba run --prefix ./.quarto-env nbdev-docs --n-workers 1

# A browser lets the site's search work only if a server sends the pages.
read: | _docs
	$(PYTHON) -m http.server --bind 127.0.0.1 --directory _docs $(ARGS)

_docs:
	$(MAKE) docs

bench: .venv/.dev .peer-env
	.venv/bin/uv pip install --quiet --python .venv/bin/python ai-edge-litert
	.venv/bin/python nbs/benchmarks/run.py --data "$(DATA)" $(ARGS)

export: .venv/.dev
	.venv/bin/ruff format && nbdev-export && nbdev-clean

# Quickest first. Two processes with one thread each beat one with two.
test: lint types test-notebooks test-package
test-notebooks test-package test-lab test-lowest: export OMP_NUM_THREADS = 1

lint: .venv/.dev
	bash tests/check.sh

types: .venv/.dev
	.venv/bin/mypy

# The study tests execute the experiments, and `make bench` the benchmarks.
test-notebooks: .venv/.dev
	.venv/bin/$(run-notebooks)

test-package: .venv/.dev
	.venv/bin/$(run-tests)

test-lowest: export PATH := $(abspath $(LOWEST))/bin:$(PATH)
test-lowest: $(LOWEST)/.installed
	$(LOWEST)/bin/$(run-notebooks)
	$(LOWEST)/bin/$(run-tests)

# These two need Chromium: on PATH, or named by CHROMIUM.
test-lab: .venv/.dev
	.venv/bin/pytest -q tests/browser/test_lab.py

test-site: docs
	.venv/bin/pytest -q tests/browser/test_site.py

.venv/bin/uv:
	$(PYTHON) -m venv .venv
	.venv/bin/python -m pip install --quiet uv

.venv/.base: $(METADATA) | .venv/bin/uv
	$(install) .
	@touch $@

.venv/.dev: $(METADATA) | .venv/bin/uv
	$(install) ".[dev,lab,bm3d,cluster]"
	@touch $@ .venv/.base

# From nothing, since uv would keep an installed version that is not the lowest.
$(LOWEST)/.installed: $(METADATA) | .venv/bin/uv
	.venv/bin/uv venv --quiet --clear --python .venv/bin/python $(LOWEST)
	.venv/bin/uv pip install --quiet --python $(LOWEST)/bin/python --resolution lowest-direct \
		--editable ".[dev,lab,bm3d,cluster]"
	@touch $@

.quarto-env:
	@command -v micromamba >/dev/null || { echo "The site needs micromamba, to get Quarto." >&2; exit 1; }
	micromamba create --yes --quiet --prefix ./$@ --channel conda-forge quarto

# The fastest other BM3D needs Python 3.12, so it gets an environment of its own.
.peer-env:
	micromamba create --yes --quiet --prefix ./$@.new --channel conda-forge python=3.12
	.venv/bin/uv pip install --quiet --python $@.new/bin/python numpy vapoursynth==77 vapoursynth-bm3dcpu==2.17
	mv $@.new $@
