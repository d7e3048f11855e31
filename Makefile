# Every target sets up what it needs. `make study ARGS="--rows 1,14"` passes arguments on.
PYTHON ?= python3
DATA ?= ../shared/data/mpii
export PATH := $(CURDIR)/.venv/bin:$(PATH)
install = .venv/bin/uv pip install --quiet --compile-bytecode --python .venv/bin/python --editable
METADATA := settings.ini setup.py pyproject.toml

.PHONY: study test lab docs bench export

study: .venv/.base
	@.venv/bin/noisepose run $(ARGS)

test: .venv/.dev
	bash tests/check.sh

lab: .venv/.dev
	.venv/bin/jupyter lab nbs

docs: .venv/.dev .quarto-env
	micromamba run --prefix ./.quarto-env nbdev-docs --n-workers 1

bench: .venv/.dev .peer-env
	.venv/bin/python nbs/benchmarks/run.py --data "$(DATA)" $(ARGS)

export: .venv/.dev
	ruff format && nbdev-export && nbdev-clean

.venv/bin/uv:
	$(PYTHON) -m venv .venv
	.venv/bin/python -m pip install --quiet uv

.venv/.base: $(METADATA) | .venv/bin/uv
	$(install) .
	@touch $@

.venv/.dev: $(METADATA) | .venv/bin/uv
	$(install) ".[dev,lab,bm3d,cluster]"
	@touch $@ .venv/.base

.quarto-env:
	@command -v micromamba >/dev/null || { echo "The site needs micromamba, to get Quarto." >&2; exit 1; }
	micromamba create --yes --quiet --prefix ./$@ --channel conda-forge quarto

# The fastest other BM3D needs Python 3.12, so it gets an environment of its own.
.peer-env:
	micromamba create --yes --quiet --prefix ./$@.new --channel conda-forge python=3.12
	.venv/bin/uv pip install --quiet --python $@.new/bin/python numpy vapoursynth==77 vapoursynth-bm3dcpu==2.17
	mv $@.new $@
