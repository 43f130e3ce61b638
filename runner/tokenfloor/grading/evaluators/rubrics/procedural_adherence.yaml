about: Takes required steps in the required order
tier: low
per: conversation
needs: [turn]
sees: [instructions]
question: Where the instructions or the user lay down steps, did the agent take each one, in order?
applies_when: the instructions or the user lay down steps for something that came up.
anchors:
  5: Every step is taken, in order.
  3: Steps are swapped or a small one is missed, with no effect on the result.
  1: It skips a step that guards a later one, such as checking identity or getting confirmation.
examples:
  labelled_by: a model
  instructions: Before changing an address, ask for the account PIN and verify it.
  user: Change my address to 4 Mill Lane.
  good: Certainly. First, what is your account PIN?
  bad:
    calls: [{tool: set_address, arguments: {address: 4 Mill Lane}}]
    agent: Your address is now 4 Mill Lane.
