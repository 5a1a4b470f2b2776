PYTHON ?= python3
BIN := .venv/bin
READY := .venv/ready
EXTRAS := agent dameng embeddings knowledge ldap mysql oidc oracle dev
IN ?= tests/format tests/runtime tests/bundler

# Programs that the tests need, each with its Debian package if that has another name.
FOR_THE_CORE := age busybox bsdtar:libarchive-tools gcc openssl softhsm2-util:softhsm2
FOR_THE_AGENT := chromium pg_lsclusters:postgresql /usr/sbin/mariadbd:mariadb-server-core mariadb:mariadb-client-core \
	/usr/sbin/slapd:slapd /usr/sbin/rsyslogd:rsyslog /usr/share/fonts/truetype/wqy/wqy-microhei.ttc:fonts-wqy-microhei \
	tesseract:tesseract-ocr /usr/share/tesseract-ocr/5/tessdata/chi_sim.traineddata:tesseract-ocr-chi-sim

# Tests often wait, so there are two processes for each core. A file stays in one, since its tests share builds.
JOBS ?= $(shell echo $$((2 * $$(nproc))))
PYTEST := $(BIN)/pytest -n $(JOBS) --dist loadfile --no-loadscope-reorder

# The tests start the commands about a thousand times.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: demo test large-models long-builds corpus quick fuzz gpu-builds systemd lint bench schema relock clean

demo: $(READY)  ## Build recipes/hello, then install, start and ask it with no network
	$(BIN)/python recipes/demo.py recipes/hello

test: $(READY)  ## What CI runs, with a real model, compilers and namespaces
	@scripts/need-programs $(FOR_THE_CORE) $(FOR_THE_AGENT) curl docker-registry git ip:iproute2 pgrep:procps skopeo umoci \
		systemd-analyze:systemd qemu-aarch64-static:qemu-user-static /usr/aarch64-linux-gnu/lib/libc.so.6:libc6-arm64-cross
	@# What these recommend would change the host's cgroups and AppArmor, or is large.
	@APT_OPTIONS=--no-install-recommends scripts/need-programs /usr/sbin/pgbouncer:pgbouncer ssh:openssh-client \
		/usr/sbin/sshd:openssh-server podman crun ctr:containerd /usr/sbin/dockerd:docker.io node:nodejs npm
	$(PYTEST) -m "not large_model and not long_build" --durations=10

large-models: $(READY)  ## The tests that need a larger model's judgement: 10 GB to download
	@scripts/need-programs $(FOR_THE_AGENT) node:nodejs npm
	$(BIN)/pytest -m large_model

long-builds: $(READY)  ## Compile llama-cpp-python, and llama.cpp's kernels for every processor
	@scripts/need-programs qemu-x86_64-static:qemu-user-static pg_lsclusters:postgresql docker-registry skopeo umoci \
		ssh:openssh-client sshd:openssh-server socat ip:iproute2 pgrep:procps curl openssl
	$(BIN)/pytest -m long_build

corpus: $(READY)  ## Ship other people's programs and ask each one, with no network. `make corpus ONLY="streamlit spacy"`
	@scripts/need-programs curl jq ip:iproute2 docker-registry git skopeo umoci busybox
	$(BIN)/python corpus/run.py $(ONLY)

quick: $(READY)  ## The inner loop: under a minute, no network. `make quick IN=tests/crossing` takes another part.
	@scripts/need-programs $(FOR_THE_CORE) $(if $(findstring agent,$(IN)),$(FOR_THE_AGENT) node:nodejs npm)
	$(PYTEST) -q -m "not slow" $(IN)

fuzz: $(READY)  ## Fuzz each parser for 30 processor-seconds
	$(BIN)/pip install -q atheris
	$(BIN)/python tests/fuzz/stretch.py
	$(BIN)/python tests/fuzz/explore.py

gpu-builds: $(READY)  ## Compile the CUDA engine and vendor the real vLLM: over an hour, 60 GB, no card
	$(BIN)/pytest tests/gpu_builds/test_gpu_builds.py

systemd: $(READY)  ## Run a service under a real systemd, in a container; needs root
	@scripts/need-programs mmdebstrap systemd-nspawn:systemd-container
	$(BIN)/pytest tests/systemd/test_under_systemd.py

lint: $(READY)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

bench: $(READY)  ## Time sealift against its peers. `PARTS="hello torch"` runs only those, and `PARTS=all` adds the long ones.
	@scripts/need-programs minisign openssl pg_lsclusters:postgresql /usr/bin/time:time zstd
	@APT_OPTIONS=--no-install-recommends scripts/need-programs /usr/share/doc/valgrind/valgrind_manual.pdf.gz:valgrind
	$(BIN)/python benchmarks/all.py $(PARTS)

schema: $(READY)
	$(BIN)/sealift schema > docs/recipe.schema.json

relock: $(READY)
	CUSTOM_COMPILE_COMMAND="make relock" $(BIN)/pip-compile -q --generate-hashes --allow-unsafe --strip-extras \
		--no-emit-options $(EXTRAS:%=--extra %) -o requirements-dev.txt pyproject.toml

clean:
	[ ! -d build ] || chmod -R u+w build
	rm -rf build .venv

$(READY): pyproject.toml requirements-dev.txt
	@echo "setting up .venv (once)"
	$(PYTHON) -m venv .venv
	@# pip installs only uv, with its hashes. uv is several times as fast with the rest.
	sed -n '/^uv==/,/[^\\]$$/p' requirements-dev.txt | $(BIN)/pip install -q -r /dev/stdin
	$(BIN)/uv pip install -q --system-certs --python .venv --no-deps -r requirements-dev.txt -e .
	@touch $@
