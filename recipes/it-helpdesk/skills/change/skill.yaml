name: change
description: Change a ticket's priority, once that is approved. 修改工单优先级。
steps:
  - {tool: set_priority, params: {id: "{{user.id}}", priority: "{{user.priority}}"}}
