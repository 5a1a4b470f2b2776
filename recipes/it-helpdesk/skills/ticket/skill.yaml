name: ticket
description: Look up one ticket. 查询工单。
steps:
  - {tool: get_ticket, params: {id: "{{user.id}}"}}
