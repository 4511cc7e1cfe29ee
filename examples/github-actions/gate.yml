# Copy to .github/workflows/. It expects agentlens.yaml, evals/cases.jsonl and the function
# my_agent:answer in your repository, and agentlens-otel in requirements.txt, by its git URL.
name: Evaluation gate

on:
  pull_request:
  # Pull requests can read only their own cache and their base branch's, so main fills one too.
  push:
    branches: [main]

permissions:
  contents: read

env:
  AGENTLENS_DB: ${{ github.workspace }}/.agentlens/agentlens.db
  AGENTLENS_CONFIG: ${{ github.workspace }}/candidate/agentlens.yaml
  CASES: ${{ github.workspace }}/candidate/evals/cases.jsonl
  AGENT: my_agent:answer

jobs:
  gate:
    runs-on: ubuntu-latest
    timeout-minutes: 30
    steps:
      - uses: actions/checkout@v7
        with:
          path: candidate
          persist-credentials: false
      - uses: actions/checkout@v7
        if: github.event_name == 'pull_request'
        with:
          ref: ${{ github.event.pull_request.base.sha }}
          path: baseline
          persist-credentials: false
      - uses: actions/setup-python@v7
        with:
          python-version: "3.12"
      - run: pip install -r requirements.txt
        working-directory: candidate

      # A key is never written twice, so each run saves under a new one and restores the latest.
      - uses: actions/cache/restore@v6
        with:
          path: .agentlens
          key: verdicts-${{ github.run_id }}-${{ github.run_attempt }}
          restore-keys: verdicts-

      - name: Run the candidate
        working-directory: candidate
        run: agentlens-otel eval "$CASES" --agent "$AGENT" --timeout 120 --save ../candidate.jsonl
        env:
          OPENAI_API_KEY: ${{ secrets.OPENAI_API_KEY }}
      - name: Run the baseline on the same cases
        if: github.event_name == 'pull_request'
        working-directory: baseline
        run: agentlens-otel eval "$CASES" --agent "$AGENT" --timeout 120 --save ../baseline.jsonl
        env:
          OPENAI_API_KEY: ${{ secrets.OPENAI_API_KEY }}
      - name: Compare
        if: github.event_name == 'pull_request'
        working-directory: candidate
        run: >-
          agentlens-otel compare ../baseline.jsonl ../candidate.jsonl
          --markdown "$GITHUB_STEP_SUMMARY" --junit ../gate.xml
        env:
          OPENAI_API_KEY: ${{ secrets.OPENAI_API_KEY }}

      # Also after a failed gate or a timeout: those verdicts were paid for.
      - uses: actions/cache/save@v6
        if: always()
        with:
          path: .agentlens
          key: verdicts-${{ github.run_id }}-${{ github.run_attempt }}
      - uses: actions/upload-artifact@v7
        if: always() && github.event_name == 'pull_request'
        with:
          name: gate
          path: gate.xml
