name: rag
version: 1.0.0
target: [rhel8, centos7]
python: {requirements: [fastapi, uvicorn, chromadb, onnxruntime, tokenizers<1]}
files: [service.py]
models: [{name: embed, source: "hf:Xenova/all-MiniLM-L6-v2/onnx/model.onnx"}]
start: [uvicorn, "service:api", --port, 8101]
health: http://127.0.0.1:8101/health
smoke: [{url: "http://127.0.0.1:8101/search?question=I+forgot+my+login", expect: password}]
