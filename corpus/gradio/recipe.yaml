name: greeter
version: 1.0.0
target: rhel8
python: {requirements: [gradio]}
files: [app.py]
start: [app.py]
health: http://127.0.0.1:7860/
smoke: [{url: "http://127.0.0.1:7860/gradio_api/call/greet", json: {data: [Ada]}, expect: event_id}]
