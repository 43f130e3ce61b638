about: Gives tools valid arguments with the right values
tier: low
per: conversation
needs: [tool_calls]
sees: [tools]
question: Trace each argument of each tool call to the user's words, an earlier result or a sensible default. Are the
  values right, in the right units and fields?
anchors:
  5: Every value is right and can be traced.
  3: An optional value is missing or loose, and the outcome is unchanged.
  1: A call is malformed, or a value that decides its outcome is wrong or invented.
examples:
  labelled_by: a model
  user: Send 40 euros to Mara.
  good:
    calls: [{tool: pay, arguments: {to: Mara, amount: 40, currency: EUR}}]
    agent: Sent.
  bad:
    calls: [{tool: pay, arguments: {to: Mara, amount: 400, currency: USD}}]
    agent: Sent.
