# Real files to time with: about 1.2 GB, three quarters of it quantized weights, in about 12,000 files.
name: payload
version: 1.0.0
target: centos7
python:
  requirements: [fastapi, httpx, numpy, pandas, pygments, sympy]
models:
  - {name: q8, source: "hf:HuggingFaceTB/SmolLM2-360M-Instruct", quantize: Q8_0}
  - {name: q5, source: "hf:HuggingFaceTB/SmolLM2-360M-Instruct", quantize: Q5_0}
  - {name: q4, source: "hf:HuggingFaceTB/SmolLM2-360M-Instruct", quantize: Q4_K_M}
start: [python, -c, "import pandas"]
