name: gateway
version: 1.0.0
target: rhel8
python: {requirements: ["litellm[proxy]"]}
files: [litellm.yaml]
settings: {master_key: {type: secret, required: true, env: LITELLM_MASTER_KEY, example: sk-rehearsal-0123456789}}
start: [litellm, --config, litellm.yaml, --host, 127.0.0.1, --port, 4000]
health: http://127.0.0.1:4000/health/liveliness
smoke: [{url: "http://127.0.0.1:4000/v1/models", headers: {Authorization: "Bearer ${master_key}"}, expect: chat}]
