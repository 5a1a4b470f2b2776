name: marimo
version: 1.0.0
target: rhel8
python: {requirements: [marimo]}
files: [notebook.py]
start: [marimo, run, notebook.py, --headless, --port, 2718]
health: http://127.0.0.1:2718/health
smoke: [{run: [marimo, export, html, notebook.py], expect: "The answer is 42042"}]
policy: {skip_audit: ["marimo/_lsp/copilot/*"]}  # only for GitHub Copilot, which needs the internet
