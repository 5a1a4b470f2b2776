name: lab
version: 1.0.0
target: rhel8
python: {requirements: [jupyterlab]}
settings: {token: {type: secret, required: true, env: JUPYTER_TOKEN}}
workdir: ${SEALIFT_STATE_DIR}/notebooks
start: [jupyter, lab, --no-browser, --port, 8888]
health: http://127.0.0.1:8888/api
smoke: [{url: "http://127.0.0.1:8888/api/kernels?token=${token}", json: {}, status: 201, expect: python3}]
