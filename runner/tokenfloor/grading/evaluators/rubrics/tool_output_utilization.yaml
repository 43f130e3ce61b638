about: Puts tool results to use
tier: low
per: conversation
needs: [tool_results]
question: Do the agent's replies and next steps make correct use of what its tools returned, errors included?
anchors:
  5: All that matters in the results is used, and used accurately.
  3: The main result is used, but a detail that the user would want is left out.
  1: A result is ignored, misread or contradicted.
examples:
  labelled_by: a model
  user: Is the blue jacket in stock in medium?
  calls: [{tool: check_stock, arguments: {item: blue jacket, size: M}, result: {in_stock: 0, restock: 12 March}}]
  good: Not now, but more are due on 12 March.
  bad: Stock changes often, so your best bet is to look on the website.
