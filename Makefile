# make lab         open the course in JupyterLab
# make test-fast   ruff, mypy and the tests that compile next to nothing
# make test        ruff, mypy, the unit tests, the lessons and their exercises
# make test-all    the same, then the mutation test, Colab's compilers, a CUDA build of torch and macOS's headers
# make test-matrix the tests on the oldest and the newest torch (or only MATRIX=oldest)
# make test-gpu    the operator tests and the lessons on a real GPU, and compute-sanitizer
# make bench-gpu   every target for speed on a real GPU, marked met or missed
# make record-timings  time the lessons' kernels on a real GPU, for learners who have none
# make notebooks   execute the lessons and store their outputs (or only LESSONS=notebooks/...)
# make site        the static site and the slides, in build/site (make slides: only those)
# make colab       set the public address and the Colab badges: REPOSITORY=https://github.com/...
#
# Each first creates .venv if it is missing. With PYTHON=... it uses that interpreter as it is.

TORCH := torch==2.13.0
# The one that this torch's CUDA build comes with.
TRITON := triton==3.7.1
JOBS ?= 2
# The tests start hundreds of interpreters, each of which would compile the package again.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: lab test test-all test-gpu lint notebooks needs-lab needs-test
.PHONY: site slides needs-site needs-browser needs-browser-tests
.PHONY: test-fast test-matrix needs-macos-test
.PHONY: colab bench-gpu record-timings
.DEFAULT_GOAL := lab

ifdef PYTHON

needs-lab needs-test needs-site needs-browser needs-macos-test: needs-%:
	@"$(PYTHON)" tools/require.py $*

else

PYTHON := .venv/bin/python

.venv/has-torch:
	@python3 -c 'import sys; sys.exit(0 if sys.version_info >= (3, 11) else \
	  "python3 is older than 3.11. Put a newer one first on PATH, or pass PYTHON=...")'
	python3 -m venv .venv
	$(PYTHON) -m pip install $(TORCH)
	touch $@

# A Triton that came with torch stays. Beside a CPU build, pip would otherwise take the newest.
.venv/has-triton: | .venv/has-torch
	$(PYTHON) -m pip show triton > /dev/null 2>&1 || \
	  $(PYTHON) -m pip install "$(TRITON); sys_platform == 'linux'"
	touch $@

.venv/has-lab: pyproject.toml | .venv/has-triton
	$(PYTHON) -m pip install --editable '.[lab,triton]'
	touch $@

# The tests compile every CUDA source, so a machine without nvcc gets one from pip.
.venv/has-test: pyproject.toml | .venv/has-triton
	$(PYTHON) -m pip install --editable '.[test,triton$(if $(shell command -v nvcc),,$(COMMA)nvcc)]'
	touch $@

.venv/has-site .venv/has-browser .venv/has-macos-test: .venv/has-%: pyproject.toml | .venv/has-triton
	$(PYTHON) -m pip install --editable '.[$*]'
	touch $@

COMMA := ,
needs-lab needs-test needs-site needs-browser needs-macos-test: needs-%: .venv/has-%

endif

lab: needs-lab
	"$(PYTHON)" -m jupyterlab --ServerApp.root_dir=. \
	  --LabApp.default_url=/lab/tree/notebooks/00_start_here.ipynb \
	  $(if $(filter 0,$(shell id -u)),--allow-root) $(LAB_FLAGS)

notebooks: needs-test
	"$(PYTHON)" -m tools.store_notebooks $(LESSONS)

site: needs-site
	rm -rf build/site
	"$(PYTHON)" -m tools.site

slides: needs-site
	"$(PYTHON)" -m tools.site --only-slides

needs-browser-tests: needs-site needs-browser
	@"$(PYTHON)" -m tools.site.assets chromium
	@"$(PYTHON)" -m tools.site.assets

colab: needs-test
	$(if $(REPOSITORY),,$(error Give REPOSITORY=https://github.com/OWNER/NAME, or REPOSITORY=none))
	@"$(PYTHON)" -m tools.colab "$(REPOSITORY)" $(if $(BRANCH),--branch "$(BRANCH)")

lint: needs-test
	"$(PYTHON)" -m ruff check .
	"$(PYTHON)" -m ruff format --check .
	"$(PYTHON)" -m mypy

# A notebook's cells must stay on one worker, hence loadscope. One thread each, as they share cores.
# Reordered, the files with few but long tests would come last, and leave the other workers idle.
PYTEST = OMP_NUM_THREADS=1 "$(PYTHON)" -m pytest --numprocesses $(JOBS) \
  --dist loadscope --no-loadscope-reorder

test: lint
	$(PYTEST)

# The backends in Python, the checks, a few builds on the emulator, the docs, every lesson's form,
# and two lessons run. With lint and nothing cached, this has to fit two minutes on two cores.
FAST_TESTS := $(addprefix tests/operators/test_,contract.py autograd.py backends.py errors.py modules.py) \
  tests/course/test_check.py tests/course/test_trial.py tests/emulator/test_translation.py \
  $(addprefix tests/test_,package.py readme.py instructors.py matrix.py workflows.py) \
  tests/lessons/test_form.py tests/site/test_sources.py tests/site/test_slides.py \
  notebooks/00_start_here.ipynb notebooks/02_autograd_functions.ipynb

test-fast: lint
	$(PYTEST) -k 'not (-cpp or -cuda or spawn)' $(FAST_TESTS)

# It makes its own environments, so it needs no .venv.
test-matrix:
	python3 -m tools.matrix $(MATRIX) --jobs $(JOBS) $(if $(TESTS),--tests $(TESTS))

# The GPU is looked for first, so that a machine without one installs nothing.
test-gpu:
	@"$(if $(filter file,$(origin PYTHON)),python3,$(PYTHON))" tools/require.py gpu
	@$(MAKE) --no-print-directory needs-test
	"$(PYTHON)" -m tools.gpu_tests --jobs $(JOBS) $(STEPS)

bench-gpu:
	@"$(if $(filter file,$(origin PYTHON)),python3,$(PYTHON))" tools/require.py gpu >&2
	@$(MAKE) --no-print-directory needs-test >&2
	@"$(PYTHON)" -m tutorial_ops bench --device cuda --suite targets --markdown $(BENCH_FLAGS)

record-timings:
	@"$(if $(filter file,$(origin PYTHON)),python3,$(PYTHON))" tools/require.py gpu
	@$(MAKE) --no-print-directory needs-test
	"$(PYTHON)" -m tools.record_timings

# clang and Colab's compilers come from conda-forge, and its torch from pip: about 8 GB, kept in .envs.
COLAB_COMPILERS ?= $(CURDIR)/.envs/colab-compilers
CUDA_TORCH_PYTHON ?= $(CURDIR)/.envs/cuda-torch/bin/python
CLANG_CXX ?= $(CURDIR)/.envs/clang/bin/clang++
ACTIONLINT ?= $(CURDIR)/.envs/actionlint/bin/actionlint
CONDA = $(firstword $(foreach tool,micromamba mamba conda,$(shell command -v $(tool))))

PACKAGES_colab-compilers := cuda-nvcc=12.8 gxx_linux-64=11
PACKAGES_actionlint := actionlint
PACKAGES_clang := clangxx llvm-openmp

.envs/has-colab-compilers .envs/has-clang .envs/has-actionlint: .envs/has-%:
	$(if $(CONDA),,$(error make test-all needs micromamba, mamba or conda on PATH))
	rm -rf .envs/$*
	$(CONDA) create --yes --prefix "$(CURDIR)/.envs/$*" \
	  --override-channels --channel conda-forge $(PACKAGES_$*)
	touch $@

# torchvision does not import beside a CPU build of torch, so the tests that need it run here.
.envs/has-cuda-torch: pyproject.toml | needs-test
	"$(PYTHON)" -m venv .envs/cuda-torch
	.envs/cuda-torch/bin/python -m pip install torch==2.11.0 torchvision==0.26.0 timm \
	  --editable '.[nvcc]'
	touch $@

test-all: needs-browser-tests needs-macos-test test \
               $(if $(filter file,$(origin COLAB_COMPILERS)),.envs/has-colab-compilers) \
               $(if $(filter file,$(origin CLANG_CXX)),.envs/has-clang) \
               $(if $(filter file,$(origin ACTIONLINT)),.envs/has-actionlint) \
               $(if $(filter file,$(origin CUDA_TORCH_PYTHON)),.envs/has-cuda-torch)
	COLAB_COMPILERS="$(COLAB_COMPILERS)" CUDA_TORCH_PYTHON="$(CUDA_TORCH_PYTHON)" \
	  CLANG_CXX="$(CLANG_CXX)" ACTIONLINT="$(ACTIONLINT)" $(PYTEST) -m slow
