# Goldgate's gate on Cloud Build. The triggers in .cloudbuild/goldgate/ run it, and setup.sh there creates them.
substitutions:
  _MODE: gate # or `baseline`, which records and accepts the run that later builds are held against
  _ENVIRONMENT: staging # a suite reads it as {{ env.EVAL_ENVIRONMENT }}
  _CACHE: --cache
  _BASELINE: bigquery # or a committed file, such as baseline.jsonl
  _MAIN_BRANCH: main
  _DATASET: @DATASET@
  _MONITORING: "false"

options:
  automapSubstitutions: true
  substitutionOption: ALLOW_LOOSE
  logging: CLOUD_LOGGING_ONLY

timeout: 3600s

# To add a secret, list it here and under `secretEnv` in the step `evaluate`, and run setup.sh again.
availableSecrets:
  secretManager:
@SECRETS@

steps:
  # Suites with JavaScript or TypeScript need Node.js 26. Uncomment this step, and add
  # GOLDGATE_NODE=/builder/home/node to `env` in the step `evaluate`.
  # - id: install-node
  #   name: node:26
  #   script: |
  #     #!/bin/bash
  #     set -eu
  #     cp "$(command -v node)" /builder/home/node
  #     if [ -f package-lock.json ]; then npm ci; fi

  - id: install
    name: python:3.14
    secretEnv: [GOLDGATE_SOURCE]
    script: |
      #!/bin/bash
      set -eu
      rm -rf goldgate-report && mkdir goldgate-report
      case "$GOLDGATE_SOURCE" in
        *://*) pip install --user --quiet "goldgate[gcp] @ $GOLDGATE_SOURCE" ;;
        *) pip install --user --quiet "${GOLDGATE_SOURCE}[gcp]" ;;
      esac
      # Install what your application needs here, if the suites import it.

  # A failure does not end the build before the last step, so that the report is kept either way.
  - id: evaluate
    name: python:3.14
    env: [GOOGLE_CLOUD_PROJECT=$PROJECT_ID, GOLDGATE_BIGQUERY_DATASET=$_DATASET, EVAL_ENVIRONMENT=$_ENVIRONMENT]
    secretEnv: @SECRET_NAMES@
    allowFailure: true
    timeout: 3000s
    script: |
      #!/bin/bash
      set -u
      if [ "$_MODE" != baseline ]; then
        python -m goldgate gate @SUITES@--baseline "$_BASELINE" "$_CACHE" --tag "$_ENVIRONMENT" \
          -o goldgate-report/report.html -o goldgate-report/verdict.json --save goldgate-report/run.jsonl
      elif [ -z "${_PR_NUMBER:-}" ] && [ "${BRANCH_NAME:-}" = "$_MAIN_BRANCH" ]; then
        python -m goldgate baseline @SUITES@--tag "$_ENVIRONMENT" -o goldgate-report/run.jsonl
      else
        echo "Only a build of $_MAIN_BRANCH can record the baseline, and a pull request never can."
        false
      fi
      echo $? > goldgate-report/status

  - id: publish
    name: python:3.14
    env: [GOOGLE_CLOUD_PROJECT=$PROJECT_ID, GOLDGATE_BIGQUERY_DATASET=$_DATASET]
    allowFailure: true
    timeout: 300s
    script: |
      #!/bin/bash
      set -eu
      if [ "$_MODE" = baseline ]; then
        python -m goldgate export last -o goldgate-report/report.html
        [ "$(cat goldgate-report/status)" = 0 ]
        python -m goldgate bigquery push last --accept
      else
        python -m goldgate bigquery push last
      fi
      if [ "$_MONITORING" = true ]; then
        python -m goldgate monitoring scores last
      fi
      touch goldgate-report/published

  - id: keep-report
    name: gcr.io/google.com/cloudsdktool/cloud-sdk:slim
    script: |
      #!/bin/bash
      set -eu
      gcloud storage cp goldgate-report/* "gs://$PROJECT_ID-goldgate/$BUILD_ID/"
      echo "The report: https://storage.cloud.google.com/$PROJECT_ID-goldgate/$BUILD_ID/report.html"

  - id: verdict
    name: python:3.14
    script: |
      #!/bin/bash
      status=$(cat goldgate-report/status) || status=1
      case "$status" in
        0) ;;
        100) echo "A regression. See the report." ;;
        101) echo "No verdict. If there is no baseline yet, run the trigger goldgate-baseline on $_MAIN_BRANCH." ;;
        *) echo "Goldgate did not finish. See the step evaluate." ;;
      esac
      if [ "$status" = 0 ] && [ ! -e goldgate-report/published ]; then
        echo "The run passed, but was not published. See the step publish. The run is kept beside the report."
        status=1
      fi
      exit "$status"
