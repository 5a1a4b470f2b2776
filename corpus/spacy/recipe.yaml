name: entities
version: 1.0.0
target: rhel8
python: {requirements: [flask]}
conda: [spacy, spacy-model-en_core_web_sm]
files: [app.py]
start: [app.py]
health: http://127.0.0.1:8118/?text=hello
smoke: [{url: "http://127.0.0.1:8118/?text=She+lives+in+Paris", expect: GPE}]
