name: find_article
description: Find the article that answers a question, or null. 查找知识库。
steps:
  - {tool: search_knowledge, params: {question: "{{user.question}}", before: "{{user.before}}"}, output: found}
  - model: "Question: {{user.question}}\nArticle: {{found.articles.0.title}}"
    when: "{{found.articles}}"
    instructions: Say whether the article is about the same thing as the question.
    examples:
      - {input: "Question: My screen is too dark, what can I do?\nArticle: Change the brightness of a display", answer: yes}
      - {input: "Question: My laptop's keyboard is broken\nArticle: Back up a laptop", answer: no}
      - {input: "Question: 电脑的风扇很响\nArticle: 给电脑更换桌面背景", answer: no}
      - {input: "Question: 怎么订会议室？\nArticle: 预订会议室", answer: yes}
      - {input: "Question: How do I order a new phone?\nArticle: Forward calls to a phone", answer: no}
      - {input: "Question: I need to send a huge video to a client\nArticle: Share large files", answer: yes}
    choices: [yes, no]
    min_confidence: 0.75
    output: fits
  - {when: "{{fits.choice?}} == yes", format: "{{found.articles.0}}", output: article}
result: "{{article}}"
