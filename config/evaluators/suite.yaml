# yaml-language-server: $schema=../../schemas/suite.schema.json
# A preset, with a rubric and a function of your own.
name: gym
agent:
  model: small
  system: You are a gym's help desk. You may pause a membership for up to 8 weeks.
  tools:
    - name: pause_membership
      description: Pause the member's payments.
      parameters: {type: object, properties: {weeks: {type: integer}}, required: [weeks]}
      result: {status: paused, resumes: 17 March}
evaluators:
  model: mid
  preset: conversational
  include: [task_navigation_efficiency]
  own:
    - next_step.yaml
    - {python: "house_style:short_replies", tier: trivial}
  weights: {next_step: 2}
  pass_score: 0.7
scenarios:
  - id: pause
    script:
      1: I've hurt my knee and can't train for two weeks.
      2: Please pause my membership for that long.
    tool_path: [pause_membership]
