# yaml-language-server: $schema=../../../schemas/suite.schema.json
name: parcels
clock: 2026-03-03T09:00:00Z
agent:
  model: small
  command: [node, agent.mjs]
  idempotent: true  # it only looks things up
  params: {tone: briefly}
arms:
  brief: {}
  warm: {agent: {params: {tone: warmly}}}
scenarios:
  - id: where-is-it
    script:
      1: Where is parcel P7?
      2: Thank you.
    data: {parcels: {P7: At the depot in Ghent.}}
    checks:
      - track parcel equals P7
      - contains Ghent
