name: triage
description: Classify up to 200 waiting tickets and dispatch them to their groups. 分派待处理的工单。
roles: ops
input_schema:
  properties: {limit: {type: integer, minimum: 1, maximum: 200, default: 200}}
steps:
  - {tool: open_tickets, params: {limit: "{{user.limit}}"}, output: tickets}
  - {skill: classify_tickets, params: {tickets: "{{tickets}}"}, output: classified}
  - {skill: dispatch, for_each: "{{classified}}", params: {ticket: "{{item}}"}, optional: true, output: tried}
  - {filter: "{{tried}}", where: "{{item}}", output: sent}
  - {filter: "{{sent}}", where: "{{item.group}} == duty-officer", output: unsure}
result: {tickets: "{{tickets | length}}", dispatched: "{{sent | length}}", to_person: "{{unsure | length}}"}
