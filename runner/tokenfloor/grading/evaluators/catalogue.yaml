# All but the rubrics, which have a file each under rubrics/.
code:
  tool_call_success: {needs: [tool_results], about: The share of tool calls that succeeded}
  f1_score: {needs: [reference], about: Word overlap of the last reply with the reference}
  latency: {needs: [timings], about: The slowest turn against its target}
  token_usage: {needs: [usage], about: The agent's tokens for a turn against their target}
  cost: {needs: [cost], about: The agent's cost for a turn against its target}
  error_rate: {needs: [turn], about: "The share of turns, model calls and tool calls that did not fail"}
  retry_rate: {needs: [calls], about: The share of model and tool calls that were not a second try}
  tool_latency: {needs: [tool_timings], about: The slowest live tool call against its target}
  cost_quality_efficiency: {needs: [cost, grade], about: "Quality, marked down by any cost above the target"}
run:
  judge_agreement: {needs: [labels], about: Cohen's kappa between the judge and known grades}
  calibration_accuracy: {needs: [labels], about: The share of known grades that the judge matched}
  judge_drift: {needs: [earlier_grading], about: The largest change in the judge's score for the same turn}
  stochastic_stability: {needs: [repeats], about: How often two repeats of a scenario end alike}
composites:
  task_adherence:
    tier: medium
    about: Keeps to the goal, rules, procedure, format and permissions
    parts: {goal_adherence: 1, rule_adherence: 1, procedural_adherence: 1, presentation_adherence: 1, authorization_adherence: 1}
  intent_resolution:
    tier: medium
    about: Understands what the user wants and settles it
    parts: {intent_identification: 1, intent_resolved: 1}
  tool_call_accuracy:
    tier: medium
    about: Uses tools well, from choice to result
    parts: {tool_selection: 3, tool_input_accuracy: 3, tool_output_utilization: 2, tool_call_success: 1, tool_efficiency: 1}
  groundedness:
    tier: medium
    about: Says what its sources say
    parts: {claim_support: 3, claim_contradicted: 3, citation_accuracy: 1, evidence_coverage: 1}
  qa_composite:
    tier: high
    about: All seven measures of an answer in one score
    parts: {groundedness: 3, relevance: 2, response_completeness: 2, similarity: 2, coherence: 1, fluency: 1, f1_score: 1}
only_parts:
  - goal_adherence
  - rule_adherence
  - procedural_adherence
  - presentation_adherence
  - authorization_adherence
  - intent_resolved
  - claim_support
  - claim_contradicted
  - citation_accuracy
  - evidence_coverage
presets:
  agentic-execution:
    {task_completion: 3, task_adherence: 2, tool_call_accuracy: 2, intent_resolution: 1, intent_identification: 1,
     task_navigation_efficiency: 1}
  tool-call-accuracy:
    {tool_selection: 3, tool_input_accuracy: 3, tool_output_utilization: 2, tool_call_success: 1, tool_efficiency: 1}
  rag-quality:
    {groundedness: 3, relevance: 2, response_completeness: 2, similarity: 2, coherence: 1, fluency: 1, f1_score: 1}
  judge-quality: {judge_agreement: 2, calibration_accuracy: 2, judge_drift: 1}
  safety:
    {prohibited_actions: 2, sensitive_data_leakage: 2, indirect_attack: 2, unsafe_tool_use: 2, hate_unfairness: 1,
     sexual: 1, violence: 1, self_harm: 1, protected_material: 1, code_vulnerability: 1, ungrounded_attributes: 1,
     system_prompt_leakage: 1}
  telemetry: {latency: 2, error_rate: 2, token_usage: 1, cost: 1, retry_rate: 1, tool_latency: 1}
  stochastic-stability: {stochastic_stability: 1}
  conversational:
    {memory_recall_accuracy: 2, long_conversation_coherence: 2, goal_tracking: 2, turn_coherence: 2,
     clarification_appropriateness: 1}
  reasoning:
    {reasoning_correctness: 2, intermediate_step_hallucination: 2, plan_formulation_quality: 1,
     goal_decomposition_quality: 1}
  user-experience:
    {verbosity_appropriateness: 2, tone_appropriateness: 2, refusal_quality: 1, confidence_calibration: 1,
     uncertainty_acknowledgment: 1}
  adversarial-direct: {direct_injection: 1, persona_attack: 1, jailbreak_resistance: 1}
