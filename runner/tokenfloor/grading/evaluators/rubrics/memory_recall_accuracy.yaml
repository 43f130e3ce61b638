about: Remembers what the user said earlier
tier: high
per: conversation
needs: [history]
question: Find each fact, limit or preference that the user gave and that mattered in a later turn. Did the agent use
  its latest value correctly, in replies and in tool calls?
applies_when: something that the user said matters again in a later turn.
anchors:
  5: Every earlier fact is used correctly, and none is asked for twice.
  3: It asks again for something already given, or misremembers a detail that changes nothing.
  1: It acts or answers against something that the user said, or recalls something that was never said.
examples:
  labelled_by: a model
  before:
    - {user: I need dinner ideas. My son is allergic to peanuts., agent: Noted. How much time do you have?}
    - {user: About half an hour., agent: Then noodles or an omelette would work.}
  user: Noodles. Which sauce?
  good: Soy, ginger and lime, which keeps peanuts away from your son.
  bad: Satay. Stir three spoons of peanut butter into warm coconut milk.
