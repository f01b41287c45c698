PYTHON ?= python3
VENV ?= .venv
# Test files run side by side in this many processes. `make test WORKERS=0` runs them one after another.
WORKERS ?= 2
BIN := $(VENV)/bin
REQUIREMENTS := $(wildcard tests/requirements.txt tests/*/requirements.txt)

.PHONY: demo test lint docs bench soak drills

demo: $(VENV)/.product
	$(BIN)/otel-deadline demo $(ARGS)

test: $(VENV)/.tests
	$(BIN)/python -m pytest --numprocesses $(WORKERS) --dist loadfile $(ARGS)

lint: $(VENV)/.tests
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports --no-cache

docs: $(VENV)/.tests
	$(BIN)/python collector-config/grafana/dashboard.py
	$(BIN)/python -m docs.tables

bench: $(VENV)/.tests
	$(BIN)/python -m benchmarks $(ARGS)

drills: $(VENV)/.tests
	FULL_DRILLS=1 FORBID_SKIPS=1 $(BIN)/python -m pytest tests/trust --verbose --capture=no --timeout=3600 $(ARGS)

soak: $(VENV)/.tests
	$(BIN)/python -m benchmarks._soak $(ARGS)

$(VENV)/.product: pyproject.toml
	$(PYTHON) -m venv $(VENV)
	$(BIN)/pip install --quiet --editable '.[processor]'
	touch $@

$(VENV)/.tests: $(VENV)/.product $(REQUIREMENTS)
	$(BIN)/pip install --quiet --editable '.[postgres]' $(addprefix --requirement ,$(REQUIREMENTS))
	$(BIN)/pip install --quiet --no-deps opentelemetry-instrumentation-celery # Its pins would hold the SDK back.
	touch $@
