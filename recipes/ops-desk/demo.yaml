users: {olga: [ops], wei: [approver], scheduler: [ops]}
state: {logs: samples/logs}
stand_ins:
  tickets: {run: [python, stand_ins/tickets.py], port: 9101}
  monitoring: {run: [python, stand_ins/monitoring.py], port: 9102}
cases: [cases/held-out.yaml]
steps:
  - say: A blank ticket goes to a person, as one does that the model is not sure of.
    post: /execute
    json:
      skill_name: classify_tickets
      params: {tickets: [{id: A, text: The core switch is down.}, {id: B, text: 忘记密码了}, {id: C, text: ""}]}
    name: classified
  - {say: Classify and dispatch 200 tickets. This takes a few minutes., post: /execute, json: {skill_name: triage}, name: triage}
  - {get: "http://127.0.0.1:9101/seen", name: seen}

  - {say: The daily report. billing.log is in GBK., post: /execute, json: {skill_name: daily_report}, expect: 连接数据库超时, name: report}
  - {say: Monitoring goes down., stop: monitoring}
  - {post: /execute, json: {skill_name: daily_report}, expect: Monitoring did not answer, name: report_without_monitoring}

  - {say: Maintenance scripts., post: /execute, json: {skill_name: maintain, params: {script: disk_usage}}, expect: free_mb}
  - {post: /execute, json: {skill_name: maintain, params: {script: reboot}}, expect: invalid_arguments}
  - post: /execute
    json: {skill_name: maintain, params: {script: archive_logs}}
    expect: pending_approval
    save: {APPROVAL: approval_id, TASK: task_id}
  - {user: wei, post: "/approvals/${APPROVAL}/decision", json: {decision: approve}}
  - {get: "/tasks/${TASK}", expect: billing.log}
  - {say: The clean-up that the schedule runs each night., run: [touch, -d, 100 days ago, "${STATE}/reports/2020-01-01.md"]}
  - {user: scheduler, post: /execute, json: {skill_name: maintain, params: {script: clean_up}}, name: cleaned}
