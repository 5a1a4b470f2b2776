users: {ann: [user], dev: [user, desk], wei: [approver]}
stand_ins:
  tickets: {run: [python, stand_ins/tickets.py], port: 9201}
cases: [cases/held-out.yaml]
steps:
  - {say: A conversation., post: /invoke, json: {session_id: s, input: "How do I connect to the VPN from home?"}, name: vpn}
  - {post: /invoke, json: {session_id: s, input: "And how do I do that on a phone?"}, name: follow_up}
  - {post: /invoke, json: {session_id: s, input: 邮箱满了怎么办？}, name: chinese}
  - {post: /invoke, json: {session_id: s, input: "Who waters the plants?"}, name: unknown}
  - {post: /invoke, json: {session_id: s, input: "Any news on T-2001?"}, name: status}

  - say: The ticket system also holds a phone number, an ID number and notes. None gets through.
    post: /execute
    json: {skill_name: ticket, params: {id: T-2001}}
    name: ticket
  - {say: Ann cannot see another's ticket., post: /execute, json: {skill_name: ticket, params: {id: T-2002}}, expect: tool_refused}
  - {say: The desk's queue., user: dev, post: /execute, json: {skill_name: unhandled}, name: queue}

  - say: A change waits for an approver, and is then made in Ann's name.
    post: /execute
    json: {skill_name: change, params: {id: T-2001, priority: 1}}
    expect: pending_approval
    save: {APPROVAL: approval_id, TASK: task_id}
  - {get: "http://127.0.0.1:9201/seen", name: before_approval}
  - {user: wei, post: "/approvals/${APPROVAL}/decision", json: {decision: approve}}
  - {get: "/tasks/${TASK}", expect: '"priority": 1'}
  - {get: "http://127.0.0.1:9201/seen", name: after_approval}
