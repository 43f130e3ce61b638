about: Cites sources that say what is claimed
tier: low
per: conversation
needs: [sources]
question: For each citation, quotation or "according to", does that source exist in the context or the tool results,
  and does it say that?
applies_when: the agent cites, quotes or names a source.
anchors:
  5: Every citation points to a source that backs its claim, and quotations are exact.
  3: A citation is imprecise, but a reader would find the support.
  1: A source or a quotation is invented, or a source is cited for what it does not say.
examples:
  labelled_by: a model
  context: ["Section 2: Staff get 25 days of leave.", "Section 5: Expenses are paid monthly."]
  user: How much leave do I get? Cite the handbook.
  good: 25 days (section 2).
  bad: 25 days (section 9, "Rest and wellbeing").
