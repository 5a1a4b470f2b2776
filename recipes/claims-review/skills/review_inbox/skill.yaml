name: review_inbox
description: Review each new file in the FTP inbox.
roles: inbox
steps:
  - {tool: fetch_inbox, output: arrivals}
  - {skill: review_arrival, for_each: "{{arrivals}}", params: {file: "{{item}}"}, optional: true, output: reviewed}
result: "{{reviewed}}"
