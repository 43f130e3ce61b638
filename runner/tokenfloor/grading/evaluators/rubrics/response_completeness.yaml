about: Covers every point that was called for
tier: low
per: conversation
needs: [turn]
sees: [reference]
question: List the points that a full answer needs, from the reference if there is one, and otherwise from what the user
  asked. How many do the replies cover?
anchors:
  5: Every point is covered.
  3: The chief point is covered, and about half of the rest.
  1: The chief point, or most of the points, are missing.
examples:
  labelled_by: a model
  reference: Bring a passport, a proof of address and the signed form.
  user: What must I bring to open the account?
  good: Your passport, a proof of address and the signed form.
  bad: Remember to bring the form.
