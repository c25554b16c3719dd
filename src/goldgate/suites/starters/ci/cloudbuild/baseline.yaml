name: goldgate-baseline
description: Records the run that other builds are held against. Start it by hand, on a version you trust.
serviceAccount: projects/${PROJECT}/serviceAccounts/goldgate-build@${PROJECT}.iam.gserviceaccount.com
sourceToBuild:
  repository: ${REPOSITORY}
  ref: refs/heads/${BRANCH}
gitFileSource:
  repository: ${REPOSITORY}
  revision: refs/heads/${BRANCH}
  path: @BUILD@
substitutions:
  _MAIN_BRANCH: "${BRANCH}"
  _MODE: baseline
