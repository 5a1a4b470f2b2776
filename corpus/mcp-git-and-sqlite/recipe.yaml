name: records
version: 1.0.0
target: rhel8
agent: true
config: config.yaml
conda: [git]
python:
  environments:
    git: mcp-server-git
    sqlite: [mcp-server-sqlite, mcp<2]
