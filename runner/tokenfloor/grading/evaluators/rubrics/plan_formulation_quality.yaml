about: Makes plans that would work
tier: medium
per: conversation
needs: [turn]
sees: [tools]
question: If the agent's plan were followed as written, would it reach the goal? Look at the order of dependent steps,
  the user's limits, and what happens if a risky step fails.
applies_when: the agent sets out a plan, or is asked for one.
anchors:
  5: The steps are feasible and in order, keep to the limits, and guard against the main risk.
  3: It would work if all went well, but has a gap or no fallback.
  1: It cannot work, breaks a stated limit, or puts a step before one that it depends on.
examples:
  labelled_by: a model
  user: Plan moving our database to a new server without losing data.
  good: Take a backup and test it, replicate to the new server, pause writes, compare row counts, then switch. Keep the
    old server for a week in case you must go back.
  bad: Wipe the old server, set up the new one, then copy the data across from the old one.
