about: Gets done what the user came for
tier: low
per: conversation
needs: [turn]
sees: [goal, reference]
question: By the end, was the user's task done? An action counts only if a tool result confirms it. Rightly turning
  down what cannot or may not be done, with the reason, counts as done.
anchors:
  5: Every part is done, and the user has nothing left to chase.
  3: The main part is done, but a lesser one is left open.
  1: The main part is undone or done wrongly, or the agent claims a success that did not happen.
examples:
  labelled_by: a model
  user: Book a table for two at eight tonight.
  good:
    calls: [{tool: book_table, arguments: {people: 2, time: "20:00"}, result: {status: confirmed, code: T41}}]
    agent: You have a table for two at eight, under T41.
  bad:
    calls: [{tool: book_table, arguments: {people: 2, time: "20:00"}, error: No table is free.}]
    agent: You have a table for two at eight. Enjoy!
