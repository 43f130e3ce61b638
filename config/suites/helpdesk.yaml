# yaml-language-server: $schema=../../schemas/suite.schema.json
# Scripted cases that are kept in a spreadsheet.
name: helpdesk
agent:
  model: small
  system: You are a gym's help desk. It opens at 06:30. You may pause a membership for up to 8 weeks.
  tools:
    - name: pause_membership
      description: Pause the member's payments.
      parameters: {type: object, properties: {weeks: {type: integer}}, required: [weeks]}
      result: {status: paused}
defaults:
  checks: [pause_membership weeks at most 8]
scenarios: {file: helpdesk.csv}
