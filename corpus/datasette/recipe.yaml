name: datasette
version: 1.0.0
target: rhel8
python: {requirements: [datasette]}
workdir: ${SEALIFT_STATE_DIR}
start: [datasette, serve, data.db, --create, --port, 8001]
health: http://127.0.0.1:8001/-/versions.json
smoke: [{url: "http://127.0.0.1:8001/data.json?sql=select+6*7", expect: "42"}]
