# Each target installs what it needs into .venv, at the versions in .ci/constraints.txt.
PYTHON ?= python3
BIN := $(CURDIR)/.venv/bin
INSTALL := "$(BIN)/python" -m pip install --quiet --constraint .ci/constraints.txt
FAMILIES := tables trees streams events cluster sgt_networks intervals multilabel tags lipschitz certified serving pacbayes evaluation

.PHONY: demo test test-oldest test-install lint doc bench gpu
.PRECIOUS: .venv/installed-%

demo: .venv/installed
	"$(BIN)/python" examples/quickstart.py

test: .venv/installed-test
	"$(BIN)/python" -m pytest -q -n 2 --dist worksteal $(ARGS)

test-oldest: .venv/installed-test
	"$(BIN)/python" -m pip install --quiet --no-deps --upgrade \
		--target .venv/oldest --requirement .ci/oldest.txt
	PYTHONPATH="$(CURDIR)/.venv/oldest" "$(BIN)/python" -m pytest -q -n 2 --dist worksteal $(ARGS)

test-install: .venv/installed
	bash .ci/test-install

lint: .venv/installed-test
	"$(BIN)/ruff" check .
	"$(BIN)/ruff" format --check .
	"$(BIN)/mypy"

doc: .venv/installed-doc
	"$(BIN)/python" -m sphinx -W --keep-going -q doc doc/_build/html

# make bench DATA=folder ARGS=--full
# CapyMOA asks for an older pandas than it needs, so it comes without its dependencies.
bench: .venv/installed-bench
	$(INSTALL) --no-deps capymoa
	for family in $(FAMILIES); do \
		"$(BIN)/python" examples/benchmarks/bench_$$family.py \
			$(if $(DATA),--data "$(DATA)") $(ARGS) || exit; \
	done

# Without a GPU, the tests use a stand-in and only the CPU is timed; both say so.
gpu: .venv/installed-test
	"$(BIN)/python" -m pytest -q -m gpu
	"$(BIN)/python" examples/benchmarks/bench_gpu.py $(ARGS)

.venv/installed: pyproject.toml .ci/constraints.txt
	test -x "$(BIN)/python" || $(PYTHON) -m venv .venv
	$(INSTALL) --editable .
	touch $@

.venv/installed-%: .venv/installed
	$(INSTALL) --editable ".[$*]"
	touch $@
