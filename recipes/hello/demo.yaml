steps:
  - {post: /invoke, json: {input: "What is the capital of France?"}, expect: Paris}
