name: goldgate-weekly
description: Gates production without the cache, to catch a model that has changed under its name.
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
  _ENVIRONMENT: production
  _CACHE: --no-cache
  _MONITORING: "true"
