name: transcribe
version: 1.0.0
target: rhel8
python: {requirements: [transformers, torch]}
models: [{name: speech, source: "hf:openai/whisper-tiny"}]
files: [transcribe.py, speech.wav]
start: [transcribe.py, speech.wav]
smoke: [{run: [transcribe.py, speech.wav], expect: morning}]
