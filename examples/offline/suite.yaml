# agentlens-otel eval examples/offline/suite.yaml
name: refunds
agent: shop_agent:answer
concurrency: 4
timeout_s: 30
defaults:
  tags: [refund]
  evaluators:
    - no_error
    - grounded_numbers
    - tool_sequence: [find_order]
cases:
  - id: known-order
    input: Please refund order 8841.
    evaluators:
      - contains: "$34.50"
  - id: unknown-order
    input: Please refund order 9999.
    tags: [edge]
    evaluators:
      - regex: {pattern: "cannot find", ignore_case: true}
  - id: no-order-number
    input: I want my money back.
    tags: [edge]
    evaluators:
      - tool_sequence: {tools: [], forbidden: [find_order]}
