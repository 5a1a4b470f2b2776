model_path: models/chat.gguf
model_n_ctx: 2048
workers: 4
chat_skill: converse
