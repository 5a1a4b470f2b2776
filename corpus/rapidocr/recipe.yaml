name: ocr
version: 1.0.0
target: rhel8
python: {requirements: [rapidocr, onnxruntime]}
files: [read.py]
start: [read.py]
