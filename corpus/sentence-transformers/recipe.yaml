name: search
version: 1.0.0
target: rhel8
python: {requirements: [sentence-transformers, flask]}
models: [{name: embed, source: "hf:sentence-transformers/all-MiniLM-L6-v2"}]
files: [app.py]
start: [app.py]
health: http://127.0.0.1:8119/?q=hello
smoke: [{url: "http://127.0.0.1:8119/?q=I+cannot+log+in", expect: password}]
