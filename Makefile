PYTHON ?= python3
BIN := .venv/bin
EXTRAS := dev,bench,pretrained,signals,tiff
INSTALLED := .venv/.installed

FLOORS ?= build/floors
JOBS ?= 2

DEVICE ?= gpu
ARGS ?= --config celeba.yaml
# `wandb login --host` and `wandb init` keep the server in files that a container does not see, and
# it would send WANDB_API_KEY to the public one. As in W&B, the variable wins, and then the last file.
WANDB_SETTINGS := "$${WANDB_CONFIG_DIR:-$$HOME/.config/wandb}/settings" wandb/settings .wandb/settings
WANDB_BASE_URL ?= $(shell cat $(WANDB_SETTINGS) 2>/dev/null | sed -n 's/^base_url *[=:] *//p' | tail -n 1)
SERVER := $(if $(WANDB_BASE_URL),WANDB_BASE_URL='$(WANDB_BASE_URL)')
COMPOSE := $(SERVER) NICA_USER=$$(id -u):$$(id -g) docker compose --file docker/compose.yaml

.PHONY: install demo test test-floors test-gpu lint bench scoreboard bench-gpu wheel docker docker-fit

install: $(INSTALLED)

$(INSTALLED): pyproject.toml
	$(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --editable '.[$(EXTRAS)]'
	touch $@

demo: install
	$(BIN)/nica fit --config synthetic.yaml

test: install
	$(BIN)/pytest --numprocesses $(JOBS) --dist worksteal

# The tests with every dependency at the lowest version allowed. Python 3.11 has wheels for those.
test-floors:
	$(PYTHON) -m venv $(FLOORS)
	$(PYTHON) .ci/floors > $(FLOORS)/floors.txt
	$(FLOORS)/bin/python -m pip install --constraint $(FLOORS)/floors.txt --editable '.[$(EXTRAS)]'
	$(FLOORS)/bin/pytest --numprocesses $(JOBS) --dist worksteal

test-gpu: install
	$(BIN)/pytest -m gpu

lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

# A few small tasks, which are only printed.
bench: install
	$(BIN)/python benchmarks/scoreboard.py --short

# Every task, for hours. It resumes, and writes the tables of docs/benchmarks.md.
scoreboard: install
	$(BIN)/python benchmarks/scoreboard.py

bench-gpu: install
	$(BIN)/python benchmarks/gpu.py

wheel: install
	rm -rf dist
	$(BIN)/python -m build --no-isolation
	.ci/installs

docker:
	$(COMPOSE) build $(DEVICE)

# Docker would create the missing folders as root.
docker-fit: docker
	mkdir -p data runs
	$(COMPOSE) run --rm $(DEVICE) fit $(ARGS)
