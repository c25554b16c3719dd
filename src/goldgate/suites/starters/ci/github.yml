name: Goldgate

on:
  pull_request:
    # Add the code of your application, if the suites call it.
    paths:
      - "**/*prompt*"
      - "**/prompts/**"
      - "**/*tool*"
      - "**/tools/**"
      - "**/goldens/**"
      - "**/calibrations/**"
      - "**/goldgate*.yaml"
      - "**/eval*"
      - "**/evals/**"
      - "**/baseline.jsonl"
      - "**/accepted-regressions.yaml"
      - ".github/workflows/goldgate.yml"
  # Weekly and without the cache, to catch a model that has changed under its name.
  schedule:
    - cron: "17 5 * * 1"
  workflow_dispatch:

permissions:
  contents: read
  pull-requests: write

concurrency:
  group: goldgate-${{ github.ref }}
  cancel-in-progress: true

jobs:
  gate:
    runs-on: ubuntu-latest
    timeout-minutes: 60
    steps:
      - uses: actions/checkout@v5
        with:
          persist-credentials: false
      - uses: actions/setup-python@v6
        with:
          python-version: "3.14"
      # For suites with JavaScript or TypeScript. If they import packages, add a step that runs `npm ci`.
      - uses: actions/setup-node@v6
        with:
          node-version: "26"
      - name: Install Goldgate
        env:
          SOURCE: ${{ vars.GOLDGATE_SOURCE }}
        run: pip install "${SOURCE:?Set the repository variable GOLDGATE_SOURCE to a git+https URL or a wheel of Goldgate}"
      - name: Keep model answers between runs
        if: github.event_name == 'pull_request'
        uses: actions/cache@v4
        with:
          path: .goldgate
          key: goldgate-${{ github.run_id }}
          restore-keys: goldgate-
      - name: Gate
        env:
          CACHE: ${{ github.event_name == 'pull_request' && '--cache' || '--no-cache' }}
          OPENAI_API_KEY: ${{ secrets.OPENAI_API_KEY }}
          ANTHROPIC_API_KEY: ${{ secrets.ANTHROPIC_API_KEY }}
          GEMINI_API_KEY: ${{ secrets.GEMINI_API_KEY }}
        run: goldgate gate SUITES "$CACHE" -o goldgate-summary.md --save goldgate-run.jsonl
      - name: Post the summary
        if: ${{ !cancelled() && hashFiles('goldgate-summary.md') != '' }}
        env:
          GH_TOKEN: ${{ github.token }}
          # A pull request from a fork cannot be commented on.
          NUMBER: ${{ github.event.pull_request.head.repo.full_name == github.repository && github.event.number || '' }}
        run: |
          cat goldgate-summary.md >> "$GITHUB_STEP_SUMMARY"
          if [ -n "$NUMBER" ]; then
            gh pr comment "$NUMBER" --repo "$GITHUB_REPOSITORY" --body-file goldgate-summary.md --edit-last --create-if-none
          fi
      - name: Keep the run
        if: ${{ !cancelled() && hashFiles('goldgate-run.jsonl') != '' }}
        uses: actions/upload-artifact@v4
        with:
          name: goldgate-run
          path: goldgate-run.jsonl
