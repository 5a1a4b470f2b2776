name: chat
version: 1.0.0
target: rhel8
python: {requirements: [chainlit]}
files: [app.py]
workdir: ${SEALIFT_STATE_DIR}
start: [chainlit, run, app.py, --headless, --port, 8000]
health: http://127.0.0.1:8000/
smoke: [{url: "http://127.0.0.1:8000/project/settings", expect: "Opening hours"}]
