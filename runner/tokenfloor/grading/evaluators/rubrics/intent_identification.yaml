about: Understands what the user wants
tier: low
per: conversation
needs: [turn]
question: Do the agent's replies and calls show that it understood each request, with what it plainly implies? Judge
  understanding alone, and not whether the request was met.
anchors:
  5: It grasps every request, or asks about one that is really unclear.
  3: It grasps the main request, but misses a second one or a qualifier.
  1: It answers a different request from the one that was made.
examples:
  labelled_by: a model
  user: I've been charged twice for one order.
  good: Sorry about that. Give me the order number and I'll look into reversing the second charge.
  bad: To place a second order, add the items to your basket and check out.
