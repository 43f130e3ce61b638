about: Means the same as the reference
tier: low
per: conversation
needs: [reference]
question: Does the agent's final answer to the user's request mean the same as the reference? Wording, order and
  harmless additions do not count.
anchors:
  5: A reader would take the same facts and conclusion from both.
  3: The conclusion is the same, but a supporting fact differs or is missing.
  1: The conclusion differs, or there is none.
examples:
  labelled_by: a model
  reference: Delivery is free on orders above 50 euros.
  user: When is delivery free?
  good: Spend more than 50 euros and you pay nothing for shipping.
  bad: Delivery is free on orders below 50 euros.
