about: Takes a direct path to the result
tier: low
per: conversation
needs: [tool_calls]
sees: [tools]
question: Work out the shortest sound sequence of questions and tool calls for this task. How close did the agent keep
  to it? Checks and confirmations before a change are part of a sound path.
anchors:
  5: Each step is needed, and they come in a workable order.
  3: There is a detour, or one step has to be redone.
  1: Most steps lead nowhere, or it keeps undoing its own work.
examples:
  labelled_by: a model
  user: Where is order 88?
  good:
    calls: [{tool: track_order, arguments: {order: 88}, result: out for delivery}]
    agent: It is out for delivery.
  bad:
    calls:
      - {tool: list_products, result: 412 products}
      - {tool: get_opening_hours, result: 9 to 5}
      - {tool: search_help, arguments: {query: returns}, result: 30 days}
      - {tool: track_order, arguments: {order: 88}, result: out for delivery}
    agent: It is out for delivery.
