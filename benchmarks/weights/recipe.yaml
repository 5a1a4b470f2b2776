# A release that is mostly real quantized weights: the agent with the model of recipes/ops-desk, 2.2 GB in all.
name: weights
version: 1.0.0
target: {base: centos7, cpu: x86-64-v3}
agent: true
config: config.yaml
engine: llama.cpp
models:
  - {name: chat, source: "hf:HuggingFaceTB/SmolLM3-3B", quantize: Q4_K_M, quality: false}
