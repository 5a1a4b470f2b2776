port: 8000
model_path: models/chat.gguf
model_n_ctx: 2048
model_max_tokens: 128
