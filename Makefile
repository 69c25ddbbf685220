PYTHON ?= python3
BIN := .venv/bin
# Java and the optional test programs that were installed for this checkout alone.
export PATH := $(CURDIR)/$(BIN):$(CURDIR)/.venv/java/bin:$(CURDIR)/.tools/bin:$(PATH)

.PHONY: setup java demo test quick lint peers bench wheelhouse spark35

setup: .venv/installed java

.venv/installed: pyproject.toml constraints.txt
	@$(PYTHON) -c 'import sys; (3, 11) <= sys.version_info < (3, 14) or sys.exit("cvd needs Python 3.11 to 3.13: make PYTHON=python3.11")'
	test -x $(BIN)/python || $(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --quiet --constraint constraints.txt pip
	$(BIN)/python -m pip install --quiet --constraint constraints.txt --editable . --group dev
	touch $@

java: .venv/installed
	@sh infra/install-java.sh .venv/java

demo: setup
	$(BIN)/cvd demo demo

test: setup
	$(BIN)/pytest --numprocesses 2 --dist loadgroup --no-loadscope-reorder $(ARGS)

quick: .venv/installed
	$(BIN)/pytest -m "not slow" $(ARGS)

lint: .venv/installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

peers: .venv/peers

.venv/peers: .venv/installed
	$(BIN)/python -m pip install --quiet --constraint constraints.txt --group peers
	touch $@

bench: setup peers
	$(BIN)/python -m benchmarks $(ARGS)

wheelhouse: .venv/installed
	$(BIN)/python -m pip wheel --quiet --constraint constraints.txt --wheel-dir dist/wheelhouse .

# An environment like an older Spark cluster's, without Ray or TensorFlow, for the cluster tests.
spark35: .tools/spark35/installed

.tools/spark35/installed: .venv/installed
	$(BIN)/python -m venv .tools/spark35
	grep -v -e '^pyspark==' -e '^py4j==' constraints.txt > .tools/spark35/constraints.txt
	$(BIN)/python -m pip --python .tools/spark35/bin/python install --quiet \
		--constraint .tools/spark35/constraints.txt --group spark pyspark==3.5.10
	$(BIN)/python -m pip --python .tools/spark35/bin/python install --quiet --no-deps --editable .
	touch $@
