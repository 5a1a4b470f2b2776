name: dashboard
version: 1.0.0
target: rhel8
python: {requirements: [streamlit]}
files: [app.py]
start: [streamlit, run, app.py, --server.port, 8501]
health: http://127.0.0.1:8501/_stcore/health
smoke: [{url: "http://127.0.0.1:8501/", expect: Streamlit}]
