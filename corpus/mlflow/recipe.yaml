name: tracking
version: 1.0.0
target: rhel8
python: {requirements: [mlflow]}
workdir: ${SEALIFT_STATE_DIR}
start: [mlflow, server, --port, 5000, --workers, 1, --backend-store-uri, "sqlite:///mlflow.db"]
health: http://127.0.0.1:5000/health
smoke: [{url: "http://127.0.0.1:5000/api/2.0/mlflow/experiments/create", json: {name: a}, expect: experiment_id}]
