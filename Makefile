PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
# The tests start hundreds of Python processes, and each would compile the source again.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: run check test lint bench soak deb clean

run: $(VENV)/installed
	@$(BIN)/python scripts/demo.py $(if $(SAMPLES),--samples $(SAMPLES))

# Hundreds of tests make a model of 42 MB, so glibc is told to keep that memory for the next.
check: lint
	MALLOC_MMAP_MAX_=0 MALLOC_TRIM_THRESHOLD_=500000000 $(BIN)/pytest -n 3 --quick -r fE

# More processes than cores, because tests of servers spend half of their time waiting.
test: $(VENV)/installed-dev
	$(BIN)/pytest -n 4

lint: $(VENV)/installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

bench: $(VENV)/installed-dev
	$(BIN)/python -m benchmarks $(or $(CORPUS),$(error name TREC indexes: make bench CORPUS=path/index))

soak: $(VENV)/installed-dev
	$(BIN)/python -m benchmarks.soak $(or $(CORPUS),$(error name TREC indexes: make soak CORPUS=path/index))

# Built in a copy, because dpkg-buildpackage writes to the folder above the source.
deb:
	@dpkg-checkbuilddeps -I 2> /dev/null \
	    || { echo 'First run, as root: apt install debhelper python3-pip python3-venv' >&2; exit 1; }
	rm -rf build/deb
	mkdir -p build/deb/nbmilter
	tar -c --exclude=__pycache__ *.md pyproject.toml conf debian docs nbmilter scripts systemd \
	    | tar -x -C build/deb/nbmilter
	cd build/deb/nbmilter && dpkg-buildpackage --build=binary --no-sign --ignore-builtin-builddeps
	rm -f nbmilter_*.deb
	cp build/deb/nbmilter_*.deb .

clean:
	rm -rf $(VENV) .demo build nbmilter_*.deb

$(BIN)/python:
	$(PYTHON) -m venv $(VENV)

$(VENV)/installed: pyproject.toml | $(BIN)/python
	$(BIN)/pip install --quiet --disable-pip-version-check --editable .
	@touch $@

$(VENV)/installed-dev: pyproject.toml | $(BIN)/python
	$(BIN)/pip install --quiet --disable-pip-version-check --editable '.[all,dev]'
	@touch $@ $(VENV)/installed
