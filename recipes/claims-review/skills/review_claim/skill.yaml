name: review_claim
description: Give a first opinion on a work-injury claim, and file it in the office system.
input_schema:
  properties:
    file_path: {type: string}
    policy_version: {type: [string, integer], description: "Default: the one in force on the day of the accident"}
  required: [file_path]
steps:
  - {tool: read_claim, params: {file_path: "{{user.file_path}}"}, output: document}
  - tool: ocr
    when: "{{document.scanned}}"
    params: {file_path: "{{user.file_path}}", pages: "{{document.scanned}}"}
    optional: true
    output: scans
  - tool: screen_claim
    params: {document: "{{document}}", scans: "{{scans}}", policy_version: "{{user.policy_version?}}"}
    output: claim

  - model: "{{claim.account}}"
    when: "{{claim.account}}"
    instructions: |
      Say in what circumstance the employee was hurt.
      work: any accident or attack at the workplace while doing the job
      trip: sent away on business
      commute: a traffic accident on the way to or from work, caused by someone else
      reckless: a traffic accident on the way to or from work, caused by the employee
      disease: an illness from years of dust, noise or chemicals
      home: working from home
      alcohol: drunk or on drugs, wherever it was
      misconduct: self-harm, a crime or a personal fight
      private: in free time
    examples:
      - {input: A crate fell on his foot while he was stacking shelves., answer: work}
      - {input: She twisted her knee skiing on holiday., answer: private}
      - {input: "On the way to work a van hit her bicycle. Police blamed the van.", answer: commute}
      - {input: He fell off the dock during his shift. He had been drinking., answer: alcohol}
      - {input: 到外地出差时摔伤。, answer: trip}
      - {input: 上班路上被汽车撞伤，对方负全责。, answer: commute}
      - {input: "Sent to a customer abroad, he fell on their stairs.", answer: trip}
      - {input: Ten years of grinding stone have scarred his lungs., answer: disease}
      - {input: "Driving home from work, he ran a red light and crashed.", answer: reckless}
      - {input: 在车间操作机器时手被夹伤。, answer: work}
      - {input: "Working from home, she tripped on the laptop's cable.", answer: home}
      - {input: He cut his arm while stealing cable from the yard., answer: misconduct}
    choices: [work, trip, commute, reckless, disease, home, alcohol, misconduct, private]   # the policies' circumstances
    min_confidence: 0.5
    optional: true
    output: verdict
  - {tool: similar_cases, when: "{{claim.account}}", params: {terms: "{{claim.terms}}"}, optional: true, output: similar}

  - {tool: conclude, params: {claim: "{{claim}}", verdict: "{{verdict}}", similar: "{{similar}}"}, output: opinion}
  - tool: file_opinion
    params: &opinion
      opinion_id: "{{opinion.opinion_id}}"
      claim_number: "{{opinion.claim_number}}"
      decision: "{{opinion.decision}}"
      reason: "{{opinion.reason}}"
      confidence_score: "{{opinion.confidence_score}}"
      degraded: "{{opinion.degraded}}"
      audit_trace: "{{opinion.audit_trace}}"
    optional: true
    output: receipt
  - {format: false, output: filed}
  - {format: true, when: "{{receipt}}", output: filed}
result: {<<: *opinion, filed: "{{filed}}"}
