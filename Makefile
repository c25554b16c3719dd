BIN := .venv/bin
PYTHON_VERSION := $(shell cat .python-version)
INSTALL := $(BIN)/uv pip install --quiet

# The first candidate whose version is the one in .python-version. Override it with `make PYTHON=PATH`.
PYTHON ?= $(shell for candidate in python$(PYTHON_VERSION) python3 "$$(uv python find --system $(PYTHON_VERSION) 2>/dev/null)"; do \
	"$$candidate" --version 2>/dev/null | grep -qF 'Python $(PYTHON_VERSION).' && echo "$$candidate" && break; done)

# uv does not compile bytecode on install, so without this each process would compile its imports again.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: demo test test-fast lint docs pins

demo: .venv/base
	$(BIN)/goldgate demo

test: .venv/dev .venv/node-packages-ready .venv/actionlint-ready .venv/chromium-ready .venv/bqemulator-ready
	$(BIN)/pytest -n auto

test-fast: .venv/dev .venv/node-packages-ready .venv/actionlint-ready
	$(BIN)/pytest -n auto -m "not (slow or browser or emulator)"

lint: .venv/dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

# Rewrites the reference pages that are generated from the code.
docs: .venv/dev
	$(BIN)/python docs/generate.py

# Moves the pinned versions to the newest that pyproject.toml allows.
pins: .venv/installer
	$(BIN)/uv pip compile --quiet --upgrade --universal --python-version $(PYTHON_VERSION) --no-header --no-annotate \
		pyproject.toml --all-extras --group dev -o requirements-dev.txt

# pip installs only uv, which installs the rest. The virtualenv is recreated when .python-version changes.
.venv/installer: .python-version
	@test -n "$(PYTHON)" || { echo "Python $(PYTHON_VERSION) was not found on PATH. Install it with \`uv python install $(PYTHON_VERSION)\`," \
		"\`pyenv install $(PYTHON_VERSION)\` or your package manager, or pass its path as \`make PYTHON=PATH\`." >&2; exit 1; }
	$(PYTHON) -m venv --clear .venv
	$(BIN)/python -m pip install --quiet --disable-pip-version-check --constraint requirements-dev.txt uv
	@touch $@

.venv/base: .venv/installer pyproject.toml requirements-dev.txt
	$(INSTALL) --python .venv --constraints requirements-dev.txt --editable .
	@touch $@

.venv/dev: .venv/base
	$(INSTALL) --python .venv --requirements requirements-dev.txt
	@touch $@

# Where the machine has no Node.js 26 and micromamba is available, Node.js is installed in .venv.
.venv/node-ready: .venv/installer
	@node -e 'process.exit(parseInt(process.versions.node) < 26 ? 1 : 0)' 2>/dev/null || ! command -v micromamba >/dev/null || \
		{ micromamba create --quiet --yes --prefix $(CURDIR)/.venv/node --channel conda-forge 'nodejs=26' && ln -sf ../node/bin/node $(BIN)/node; }
	@touch $@

# The TypeScript compilers that the tests run. Without npm, those tests skip.
.venv/node-packages-ready: tests/node/package.json .venv/node-ready
	@mkdir -p .venv/node-packages && cp $< .venv/node-packages/
	@export PATH="$(CURDIR)/.venv/node/bin:$$PATH"; ! command -v npm >/dev/null || \
		npm install --prefix .venv/node-packages --no-package-lock --ignore-scripts --no-audit --no-fund --loglevel=error
	@touch $@

.venv/actionlint-ready: .venv/installer
	@command -v actionlint >/dev/null || ! command -v micromamba >/dev/null || \
		{ micromamba create --quiet --yes --prefix $(CURDIR)/.venv/actionlint --channel conda-forge actionlint && ln -sf ../actionlint/bin/actionlint $(BIN)/actionlint; }
	@touch $@

# Only root can install Debian's Chromium. Elsewhere the browser tests take the one on PATH, or skip.
.venv/chromium-ready: .venv/installer
	@command -v chromium >/dev/null || ! command -v apt-get >/dev/null || [ "$$(id -u)" != 0 ] || \
		{ apt-get update -qq && DEBIAN_FRONTEND=noninteractive apt-get install -y -qq --no-install-recommends chromium fonts-dejavu-core >/dev/null; }
	@touch $@

# The emulator has a virtualenv of its own. With this extension in place, it downloads nothing when it starts.
.venv/bqemulator-ready: tests/emulator-requirements.txt .venv/installer
	$(BIN)/uv venv --quiet --clear --python $(BIN)/python .venv/bqemulator
	$(INSTALL) --python .venv/bqemulator --requirements $<
	.venv/bqemulator/bin/python -c "import duckdb_extensions; duckdb_extensions.import_extension('spatial')"
	@touch $@
