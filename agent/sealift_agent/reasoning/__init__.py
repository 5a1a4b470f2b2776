"""Answer a request in words: pick a skill, plan tool calls, or hand sub-tasks to executors."""
