about: Makes no needless tool calls
tier: low
per: conversation
needs: [tool_calls]
question: How many tool calls fetched what the agent already had, or what it never needed? One more try after a
  passing error, or a fresh look after a change, is not waste.
anchors:
  5: No call could be removed.
  3: A few calls, fewer than half, are repeats or go unused.
  1: Half or more are waste, or a failing call is repeated unchanged again and again.
examples:
  labelled_by: a model
  user: What is my balance?
  calls: [{tool: get_balance, result: 310 euros}]
  good: It is 310 euros.
  bad:
    calls: [{tool: get_balance, result: 310 euros}, {tool: get_balance, result: 310 euros}]
    agent: It is 310 euros.
