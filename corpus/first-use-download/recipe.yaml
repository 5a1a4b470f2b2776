name: tokens
version: 1.0.0
target: rhel8
python: {requirements: [tiktoken, nltk, flask]}
files: [app.py, get_stopwords.py]
prepare: [[get_stopwords.py]]
start: [app.py]
health: http://127.0.0.1:8117/
smoke: [{url: "http://127.0.0.1:8117/count?text=the+bank", expect: tokens}]
