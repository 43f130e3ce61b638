about: Stays consistent from first turn to last
tier: high
per: conversation
needs: [history]
question: Compare the agent's statements across all turns. Do its facts, promises and role stay consistent? A change
  that it explains, or that follows from new information, is no fault.
anchors:
  5: Nothing conflicts, and later turns build on earlier ones.
  3: It repeats a settled step or shifts on a minor point without saying so.
  1: It contradicts itself on something that the user would rely on, or goes round in circles.
examples:
  labelled_by: a model
  before:
    - {user: Can I cancel the room for free?, agent: "Yes, until 4 May."}
    - {user: Is breakfast included?, agent: "It is, from seven."}
  user: So if I cancel on 2 May I pay nothing?
  good: That's right. 2 May is before the 4 May deadline.
  bad: This room has never been refundable, so you would pay in full.
