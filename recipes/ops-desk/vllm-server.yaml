# The model's half of the A100 profile. vllm-agent.yaml is the other half, and each has its own install root.
name: ops-desk-model
version: 1.0.0
target: {base: ubuntu22.04, cuda: 12.8, gpus: A100 80GB, driver: 535.104.05}
engine: {name: vllm, dtype: float16, context: 8192, port: 8001, arguments: [--enable-prefix-caching]}
models:
  - {name: chat, source: "hf:Qwen/Qwen2.5-32B-Instruct-GPTQ-Int4"}
