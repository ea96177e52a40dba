# Every target sets up .venv when it needs to. `make help` lists them.

PYTHON ?= python3
VENV ?= .venv
TORCH ?= torch
BIN := $(VENV)/bin
# Quoted for the shell, with a leading ~ expanded.
path = "$(patsubst ~/%,$(HOME)/%,$(1))"
need = $(if $($(1)),,$(error Give $(1)=$(2)))

.DEFAULT_GOAL := help
.PHONY: help demo demo-synthetic site docs test test-fast constraints lint speed gpu-report baselines table study study-png FORCE

help: ## List the targets
	@awk -F ':.*## ' '/^[a-z-]+:.*## / { printf "make %-27s %s\n", $$1, $$2 }' $(MAKEFILE_LIST)
	@echo; echo "OUT=DIR moves the output from out/. ARGS='...' passes flags to the command."

$(BIN)/python:
	$(PYTHON) -m venv $(VENV)

$(VENV)/.core: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install --quiet --editable .
	@touch $@

$(VENV)/.torch: $(VENV)/.core
	$(BIN)/python -m pip install --quiet '$(TORCH)' --editable '.[torch]'
	@touch $@

# timm needs torchvision, whose compiled part fits only one build of torch. They are installed in a
# folder of their own, so that a mismatch can break only the tests that need them.
$(VENV)/.dev: $(VENV)/.torch
	$(BIN)/python -m pip install --quiet --editable '.[dev]'
	$(BIN)/python -m pip install --quiet --upgrade --no-deps --target $(VENV)/timm timm torchvision==0.28.0 \
		segmentation-models-pytorch
	@touch $@

demo: $(VENV)/.torch ## Test a parser on two photographs, and make its report and the leaderboard
	@$(BIN)/python -m examples.demo $(call path,$(or $(OUT),out/demo))

demo-synthetic: $(VENV)/.core ## Run a demo on synthetic figures, which needs no torch and no download
	@$(BIN)/python -m examples.synthetic_demo $(call path,$(or $(OUT),out/demo-synthetic))

site: $(VENV)/.core ## Build the leaderboard of the shipped results, in out/site
	$(BIN)/evaluator leaderboard evaluator/baselines --out $(call path,$(or $(OUT),out/site))

# The pages link to each other as they do in the repository, so MkDocs reads them in that layout.
docs: $(VENV)/.dev ## Build the manual and the API reference, in out/docs
	@rm -rf out/docs-source && mkdir -p out/docs-source
	@cp -R README.md CHANGELOG.md CONTRIBUTING.md LICENSE docs examples out/docs-source
	NO_MKDOCS_2_WARNING=1 $(BIN)/mkdocs build --strict --site-dir $(call path,$(or $(OUT),out/docs))

test: $(VENV)/.dev ## Run the tests
	$(BIN)/python -m pytest --quiet --numprocesses auto --maxprocesses 4 --dist worksteal $(ARGS)

test-fast: ## Run the tests that are not marked slow
	$(MAKE) test ARGS='-m "not slow" $(ARGS)'

constraints: $(VENV)/.dev ## Pin the versions that CI installs to those in .venv
	{ echo "# CI installs these versions. To move them, upgrade .venv and run: make constraints"; \
		$(BIN)/python -m pip freeze --exclude-editable; \
		$(BIN)/python -m pip freeze --path $(VENV)/timm; } | sed 's/+cpu$$//' > .ci/constraints.txt

lint: $(VENV)/.dev ## Run ruff, mypy and import-linter
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

build = $(call need,SOURCE,the folder of the download) \
	$(BIN)/benchmark-builder build $(1) --source $(call path,$(SOURCE)) \
	--out $(call path,$(or $(OUT),out/$(2))) $(ARGS)

build-lip-c: $(VENV)/.core FORCE ## Build LIP-C from SOURCE=DIR
	$(call build,lip,LIP-C)

build-atr-c: $(VENV)/.core FORCE ## Build ATR-C from SOURCE=DIR
	$(call build,atr,ATR-C)

build-pascal-person-part-c: $(VENV)/.core FORCE ## Build Pascal-Person-Part-C from SOURCE=DIR
	$(call build,pascal-person-part,Pascal-Person-Part-C)

build-voc-c: $(VENV)/.core FORCE ## Build VOC-C from SOURCE=DIR
	$(call build,voc2012,VOC-C)

build-cihp-c: $(VENV)/.core FORCE ## Build CIHP-C from SOURCE=DIR
	$(call build,cihp,CIHP-C)

build-ccp-c: $(VENV)/.core FORCE ## Build CCP-C from SOURCE=DIR
	$(call build,ccp,CCP-C)

build-cityscapes-c: $(VENV)/.core FORCE ## Build Cityscapes-C from SOURCE=DIR
	$(call build,cityscapes,Cityscapes-C)

build-ade20k-c: $(VENV)/.core FORCE ## Build ADE20K-C from SOURCE=DIR
	$(call build,ade20k,ADE20K-C)

baselines: $(VENV)/.torch ## Run the published checkpoints in WEIGHTS=DIR on the benchmarks in out/
	$(call need,WEIGHTS,the folder of the checkpoints) $(BIN)/python -m examples.baselines \
		$(call path,$(WEIGHTS)) --benchmarks $(call path,$(or $(BENCH),out)) \
		--out $(call path,$(or $(OUT),out/baselines)) $(ARGS)

# The recipes of each trained table of the paper. The first is its baseline.
recipes_lip := schp-lip-baseline schp-lip-heteraug
recipes_atr := schp-atr-baseline schp-atr-heteraug
recipes_pascal := schp-pascal-baseline schp-pascal-heteraug
recipes_chain := $(addprefix ce2p-lip-,baseline chain-30 chain-50 chain-70 chain-100)
recipes_model-aware := ce2p-lip-baseline $(addprefix ce2p-lip-model-aware-,25 50 75 100)
recipes_composition := $(addprefix ce2p-lip-,baseline random sequential)
recipes_components := $(addprefix ce2p-lip-,baseline gridmask image-aware model-aware-25 heteraug)
recipes_voc := $(foreach net,deeplabv3plus pspnet,$(net)-voc-baseline $(net)-voc-heteraug)
recipes_small := $(addprefix small-,baseline heteraug image-aware model-aware gridmask)
recipes_medium := $(addprefix medium-,baseline heteraug prime ceiling)
recipes_resnet18 := $(addprefix resnet18-,baseline heteraug prime)
recipes_frozen := $(addprefix frozen-,baseline heteraug prime)
recipes_resnet18-large := $(addprefix resnet18-large-,baseline heteraug)
recipes_ccp-pair := $(addprefix resnet18-ccp-,baseline heteraug)
recipes_ccp-long := $(addprefix resnet18-ccp-long-,baseline heteraug)
recipes_ccp-components := $(addprefix resnet18-ccp-,baseline gridmask image-aware model-aware heteraug)
# RECIPE.SEED trains a recipe from another seed than 0, and the table then averages over the seeds.
recipes_ccp := $(foreach arm,baseline heteraug prime,$(addprefix resnet18-ccp-,$(arm) $(arm).1 $(arm).2))
TABLES := $(sort $(patsubst recipes_%,%,$(filter recipes_%,$(.VARIABLES))))
RUNS = $(or $(OUT),out/runs)
seed_suffix = $(filter-out .toml,$(suffix $(1)))
recipe_with_seed = $(if $(call seed_suffix,$(1)),$(basename $(1)) --set seed=$(subst .,,$(suffix $(1))),$(1))

# Without BENCH=, the medium table builds its own.
ifeq ($(TABLE)$(BENCH),medium)
BENCH := $(RUNS)/Pascal-Person-Part-C
$(addprefix train-,$(recipes_medium)): on-demand-pascal
endif

on-demand-pascal: $(VENV)/.core FORCE
	$(call need,SOURCE,the folder of the download) $(BIN)/benchmark-builder build pascal-person-part \
		--source $(call path,$(SOURCE)) --out $(call path,$(BENCH)) --container on-demand

train-%: $(VENV)/.torch FORCE
	$(call need,SOURCE,the folder of the download) $(call need,BENCH,the benchmark) \
		$(or $(LAUNCH),$(BIN)/python) -m heteraug train $(call recipe_with_seed,$*) --source $(call path,$(SOURCE)) \
		--benchmark $(call path,$(BENCH)) --out $(call path,$(RUNS)/$*) $(ARGS)

table: $(addprefix train-,$(recipes_$(TABLE))) ## Train the models of TABLE=NAME on SOURCE=DIR, and report them on BENCH=DIR
	$(if $(recipes_$(TABLE)),,$(error Give TABLE=one of: $(TABLES))) $(BIN)/evaluator report \
		$(foreach recipe,$(recipes_$(TABLE)),$(call path,$(RUNS)/$(recipe)/result.h5)) \
		$(if $(suffix $(recipes_$(TABLE))),--seeds) --baseline $(firstword $(recipes_$(TABLE))) --table summary --table corruptions \
		--figures $(call path,$(RUNS)/figures-$(TABLE))

STUDY = $(or $(OUT),out/study)

SEEDS ?= 0 1
STUDY_RUNS = $(foreach arm,baseline heteraug prime,$(addprefix small-$(arm).,$(SEEDS))) small-ceiling.0

study: $(VENV)/.torch ## Compare the augmentations on a small network, with Pascal-Person-Part in SOURCE=DIR
	$(MAKE) build-pascal-person-part-c OUT=$(call path,$(STUDY)/benchmark) ARGS=
	$(MAKE) $(addprefix seeded-,$(STUDY_RUNS))
	for baseline in small-baseline small-heteraug; do $(BIN)/evaluator report --seeds \
		$(foreach run,$(STUDY_RUNS),$(call path,$(STUDY)/$(run)/result.h5)) \
		--baseline $$baseline --table summary --table corruptions || exit; done

study-png: study ## Run the study, and also test two of its models on a PNG benchmark
	$(MAKE) build-pascal-person-part-c OUT=$(call path,$(STUDY)/png) ARGS='--encoding png'
	$(MAKE) png-small-baseline.0 png-small-heteraug.0
	$(BIN)/evaluator report $(call path,$(STUDY))/small-*.0/png.h5 --baseline small-baseline.0 \
		--table summary --table corruptions

png-%: FORCE
	$(BIN)/evaluator run $(call path,$(STUDY)/png) --model $(call path,$(STUDY)/$*) --name $* \
		--out $(call path,$(STUDY)/$*/png.h5)

# The stem is RECIPE.SEED.
seeded-%: FORCE
	$(BIN)/heteraug train $(call recipe_with_seed,$*) \
		--source $(call path,$(SOURCE)) --benchmark $(call path,$(STUDY)/benchmark) \
		--out $(call path,$(STUDY)/$*) $(ARGS)

gpu-report: $(VENV)/.dev ## Run the GPU tests and timings, and write out/gpu-report.txt
	@mkdir -p out; rm -f out/gpu-report.failed
	@{ $(BIN)/python -m pytest --quiet tests/test_gpu.py || touch out/gpu-report.failed; \
		$(BIN)/python -u -m speed.gpu_report || touch out/gpu-report.failed; } 2>&1 | tee out/gpu-report.txt
	@test ! -e out/gpu-report.failed

PEER := out/peer-venv

$(PEER)/.ready:
	$(PYTHON) -m venv $(PEER)
	$(PEER)/bin/python -m pip install --quiet imagecorruptions-imaug==1.1.5
	@touch $@

# Every script runs, even after one has missed its target.
speed: $(VENV)/.torch $(PEER)/.ready ## Run the speed benchmarks, with LIP in SOURCE=DIR and label maps in LABELS=DIR
	$(call need,SOURCE,the folder of LIP) $(call need,LABELS,a folder of label maps) \
	missed=0; measure() { script=$$1; shift; $(BIN)/python -m speed.$$script "$$@" || missed=1; }; \
	measure building $(call path,$(SOURCE)) --peer $(PEER)/bin/python; \
	measure large $(call path,$(SOURCE)) --peer $(PEER)/bin/python; \
	for script in scoring boundaries; do measure $$script $(call path,$(LABELS)); done; \
	for script in scaling sampled_run photographs loading inference parsers; do \
		measure $$script $(call path,$(SOURCE)); done; \
	for script in reporting sampling adaptation training; do measure $$script; done; \
	$(if $(CCP),measure training_step $(call path,$(CCP));) \
	exit $$missed
