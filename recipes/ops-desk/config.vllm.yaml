model_endpoints: {url: "http://127.0.0.1:8001/v1", model: chat}
model_n_ctx: 8192
workers: 4
