name: tensorboard
version: 1.0.0
target: rhel8
python: {requirements: [tensorboard]}
start: [tensorboard, --logdir, "${SEALIFT_STATE_DIR}/runs", --port, 6006]
health: http://127.0.0.1:6006/
smoke: [{url: "http://127.0.0.1:6006/data/plugins_listing", expect: scalars}]
