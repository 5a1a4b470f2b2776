name: prometheus
version: 1.0.0
target: rhel8
conda: [prometheus]
files: [prometheus.yml]
workdir: ${SEALIFT_STATE_DIR}
start: [prometheus, --config.file, prometheus.yml, --web.listen-address, "127.0.0.1:9090"]
health: http://127.0.0.1:9090/-/ready
smoke: [{url: "http://127.0.0.1:9090/api/v1/query?query=6*7", expect: "42"}]
