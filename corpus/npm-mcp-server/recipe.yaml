name: mcp
version: 1.0.0
target: [rhel8, centos7]
node: {packages: ["@modelcontextprotocol/server-everything"]}
env: {PORT: "8110"}
start: [mcp-server-everything, streamableHttp]
smoke:
  - url: http://127.0.0.1:8110/mcp
    headers: {Accept: "application/json, text/event-stream"}
    json: {jsonrpc: "2.0", id: 1, method: initialize, params: {protocolVersion: "2025-03-26", capabilities: {}, clientInfo: {name: smoke, version: "1"}}}
    expect: serverInfo
