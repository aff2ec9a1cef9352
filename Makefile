# Every target sets itself up from a bare Python 3.11 or later. None needs root, Docker or conda.
PYTHON ?= python3
BIN := .venv/bin
# Tests start hundreds of processes, and each would compile the source again.
unexport PYTHONDONTWRITEBYTECODE
# A run is bound by its cores, so Go's compiler and servers spend memory to save them.
export GOGC ?= 400
export GOMEMLIMIT ?= 2GiB
# Near its limit Go collects without pause, and the API server of `fleet` holds more than that.
bench: export GOMEMLIMIT := 10GiB
# Tests kill processes, never the machine.
test test-slow test-standalone test-manual test-all test-ci: export ETCD_UNSAFE_NO_FSYNC := true

.PHONY: demo test test-quick test-all test-ci test-slow test-system test-release lint test-ray test-kuberay \
	test-kuberay-current test-kuberay-oldest test-kuberay-newest test-knative test-flux test-image \
	test-standalone test-manual operators soak bench image rules events requirements

demo: .venv/.sandbox
	@$(BIN)/raywarden demo

# At once, since the tests wait for their servers to start while mypy has one core.
test: .venv/.dev
	$(MAKE) --jobs=2 lint test-quick

test-quick: .venv/.dev
	$(BIN)/pytest --numprocesses=6 --dist=loadgroup -m "not slow"

# Three at a time, the longest first: each spends much of its time waiting.
SUITES := test-kuberay-current test-knative test-system test-kuberay-oldest \
	test-kuberay-newest test-image test-standalone test-release test-slow test-ray test-manual
test-all: test
	$(MAKE) --jobs=3 --output-sync $(SUITES) test-flux

# What fits into an hour on two cores, with empty caches.
test-ci: test
	PYTEST_ADDOPTS='-m "not thorough"' $(MAKE) --jobs=3 --output-sync \
		OLDEST_ONLY='not at_rest and not neither' NEWEST_ONLY=an_ordinary_deletion $(SUITES)

test-slow: .venv/.dev
	$(BIN)/pytest -m slow

test-system: .venv/.dev
	$(BIN)/pytest tests/system

# Any test of tests/integration runs in standalone mode with STANDALONE=1. These use every function.
BOTH_MODES ?= tests/integration/test_deletion.py tests/integration/test_serve_config.py \
	tests/integration/test_tenants.py tests/integration/test_drain_command.py
test-standalone: .venv/.dev
	$(BIN)/pytest tests/standalone
	STANDALONE=1 $(BIN)/pytest -m "not slow" $(BOTH_MODES)

test-release: .venv/.dev
	$(BIN)/pytest tests/release

lint: .venv/.dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports
	$(BIN)/shellcheck deploy.sh .ci/run

test-ray: .venv/.dev .venv-ray/.installed .venv-ray-2.9/.serve
	$(BIN)/python -m tests.support.isolated $(BIN)/pytest tests/ray

test-kuberay: test-kuberay-current test-kuberay-oldest test-kuberay-newest

test-kuberay-current: operators
	$(BIN)/python -m tests.support.isolated $(BIN)/pytest tests/kuberay

test-kuberay-oldest: operators
	KUBERAY=oldest $(BIN)/python -m tests.support.isolated $(BIN)/pytest -k '$(OLDEST_ONLY)' \
		tests/kuberay/test_any_version.py tests/kuberay/test_default_install.py \
		tests/kuberay/test_evidence.py tests/kuberay/test_old_drain.py

test-kuberay-newest: operators
	KUBERAY=newest $(BIN)/python -m tests.support.isolated $(BIN)/pytest -k '$(NEWEST_ONLY)' \
		tests/kuberay/test_any_version.py tests/kuberay/test_default_install.py

test-manual: operators
	$(BIN)/python -m tests.support.helm
	$(BIN)/python -m tests.support.isolated $(BIN)/pytest tests/manual

test-knative: operators
	$(BIN)/python -m tests.knative.prepare
	$(BIN)/python -m tests.support.isolated $(BIN)/pytest tests/knative

test-flux: .venv/.dev
	$(BIN)/python -m tests.knative.prepare
	$(BIN)/python -m tests.flux.build
	$(BIN)/python -m tests.support.isolated $(BIN)/pytest tests/flux

test-image: .venv/.dev
	$(BIN)/pytest tests/image

operators: .venv/.dev .venv-ray/.installed .venv-ray-2.9/.serve
	$(BIN)/python -m tests.kuberay.versions

soak: .venv/.dev
	$(BIN)/python -m tests.soak.run $(SOAK)

bench: operators
	$(BIN)/python -m tests.support.etcd
	$(BIN)/python -m tests.knative.prepare
	$(BIN)/python -m tests.support.isolated $(BIN)/python -m tests.bench.run $(BENCH)

IMAGE ?= raywarden
# The first that answers. A docker command may have no daemon.
ENGINE ?= $(shell for each in docker podman buildah; do $$each info >/dev/null 2>&1 && echo $$each && break; done)
image:
	$(or $(ENGINE),$(error make image needs docker, podman or buildah)) build --file infra/Dockerfile \
		--tag $(IMAGE) $(if $(BASE),--build-arg BASE=$(BASE)) .

rules: .venv/.dev
	$(BIN)/python -m tests.support.generate_rules

events: .venv/.dev
	$(BIN)/python -m tests.support.capture_events

requirements:
	$(PYTHON) -m venv --clear .venv-runtime
	.venv-runtime/bin/pip install --quiet .
	{ head -n 1 requirements.txt; .venv-runtime/bin/pip freeze --exclude raywarden; } > .venv-runtime/pins
	mv .venv-runtime/pins requirements.txt
	.venv-runtime/bin/pip install --quiet uv
	grep -o 'hatchling==[0-9.]*' pyproject.toml | .venv-runtime/bin/uv pip compile --quiet --native-tls \
		--generate-hashes --no-header --no-annotate --python-version=3.12 --python-platform=linux \
		requirements.txt - > infra/image-requirements.txt

$(BIN)/python:
	@$(PYTHON) -c 'import sys; sys.version_info >= (3, 11) or sys.exit("raywarden needs Python 3.11 or later. Try: make PYTHON=python3.11")'
	$(PYTHON) -m venv .venv

.venv/.sandbox: pyproject.toml requirements.txt | $(BIN)/python
	$(BIN)/pip install --no-compile --requirement requirements.txt --editable '.[sandbox]'
	@touch $@

.venv/.dev: pyproject.toml requirements.txt | $(BIN)/python
	$(BIN)/pip install --no-compile --requirement requirements.txt --editable '.[sandbox,dev]'
	@touch $@ .venv/.sandbox

# Ray has environments of its own: it is not a dependency, and 2.9 needs old libraries.
.venv-ray/.installed:
	$(PYTHON) -m venv .venv-ray
	.venv-ray/bin/pip install 'ray[serve]==2.61.0'
	@touch $@

.venv-ray-2.9/.serve: | .venv/.dev
	"$$($(BIN)/python -m tests.support.old_python)" -m venv .venv-ray-2.9
	.venv-ray-2.9/bin/pip install 'ray[serve]==2.9.3' 'setuptools<70' 'numpy<2' 'click<8.2' \
		'pydantic<2' 'fastapi<0.109' 'protobuf<5'
	@touch $@
