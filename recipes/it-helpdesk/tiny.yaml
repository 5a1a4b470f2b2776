# For CI. It shows that everything runs, but the chat model's answers are close to chance.
extends: recipe.yaml
models:
  - {name: chat, source: "hf:HuggingFaceTB/SmolLM2-135M-Instruct", quantize: Q4_K_M}
  - name: embedding
    source: hf:sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2
    purpose: embedding
    quantize: Q8_0
