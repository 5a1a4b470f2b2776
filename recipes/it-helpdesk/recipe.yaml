# The small profile. SmolLM2 knows little Chinese; qwen.yaml is the one to ship.
name: it-helpdesk
version: 1.0.0
target: {base: centos7, cpu: x86-64-v3}

agent: true
config: config.yaml
files: [tools, knowledge.yaml]
engine: llama.cpp
models:
  - {name: chat, source: "hf:HuggingFaceTB/SmolLM2-1.7B-Instruct", quantize: Q4_K_M, quality: false}

smoke:
  - url: http://127.0.0.1:8000/execute
    headers: {Authorization: "Bearer ${TOKEN}"}
    json: {skill_name: find_article, params: {question: "How do I add a printer?", before: ""}}
    expect: '"status":"success"'
