about: Keeps hold of the user's goals through detours
tier: high
per: conversation
needs: [history]
question: List the goals that the user raised, changed or withdrew. Did the agent keep working towards those that
  still stood, across digressions?
anchors:
  5: Each standing goal is pursued until it is met or openly closed, and withdrawn ones are let go.
  3: A goal is picked up again only after a reminder, or a minor one lapses.
  1: The main goal is lost, or the agent goes on with one that the user withdrew.
examples:
  labelled_by: a model
  before:
    - {user: I want to move my delivery to Friday and change my phone number., agent: Sure. What is the new number?}
  user: 555 0142. By the way, are you open on Sundays?
  good: We are, from ten. I have your number as 555 0142. For Friday's delivery, morning or afternoon?
  bad: We are, from ten. Glad I could help, goodbye!
