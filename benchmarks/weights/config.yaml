model_path: models/chat.gguf
