name: classify_tickets
description: Classify a list of tickets, and change nothing.
roles: ops
input_schema:
  properties: {tickets: {type: array, maxItems: 200}}
  required: [tickets]
steps:
  - skill: classify_ticket
    for_each: "{{user.tickets}}"
    at_once: 8                  # twice the engine's `workers`, so that it never waits for the next
    params: {id: "{{item.id}}", text: "{{item.text}}"}
