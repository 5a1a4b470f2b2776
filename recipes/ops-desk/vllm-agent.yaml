# The agent's half of the A100 profile. It asks the server of vllm-server.yaml.
extends: recipe.yaml
target: ubuntu22.04
config: config.vllm.yaml
engine:
models:
smoke:
