# Copy to .github/workflows/evals.yml. Each run of main is kept, and a pull request is gated against the latest.
# It expects tokenfloor in your requirements.txt, and tokenfloor.yaml and suite.yaml at the top of your repository.
name: evals

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read
  actions: read # to fetch the baseline

jobs:
  evals:
    # A pull request from a fork is given no secrets.
    if: github.event_name == 'push' || github.event.pull_request.head.repo.full_name == github.repository
    runs-on: ubuntu-latest
    timeout-minutes: 60
    env:
      TOKENFLOOR_HOME: /tmp/tokenfloor
      RUN: ci-${{ github.run_id }}
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: "3.12"
      - run: sudo apt-get update && sudo apt-get install -y redis-server && pip install -r requirements.txt

      - name: Fetch the baseline, before anything is spent
        if: github.event_name == 'pull_request'
        env:
          GH_TOKEN: ${{ github.token }}
        run: |
          latest=$(gh run list --workflow evals.yml --branch main --event push --status success \
            --limit 1 --json databaseId --jq '.[0].databaseId // empty')
          gh run download "${latest:?There is no baseline yet: let this workflow run on main first.}" \
            --name run --dir /tmp/baseline

      - name: Run the suite
        env:
          OPENAI_API_KEY: ${{ secrets.OPENAI_API_KEY }}
        # The suite's own gate holds too. With none, any failed conversation fails the job, so state one, such as
        # `gate: {pass_rate: 0.8, must_pass: [refunds]}`. A comparison alone misses large regressions in a small suite.
        run: exec tokenfloor run suite.yaml --id "$RUN"

      - name: Keep the run, whose transcripts anyone who can read the repository may download
        if: ${{ !cancelled() }}
        uses: actions/upload-artifact@v4
        with:
          name: run
          path: ${{ env.TOKENFLOOR_HOME }}/runs/${{ env.RUN }}

      - name: Compare with the baseline
        if: ${{ !cancelled() && github.event_name == 'pull_request' }}
        run: tokenfloor compare /tmp/baseline "$RUN" --gate --markdown >> "$GITHUB_STEP_SUMMARY"
