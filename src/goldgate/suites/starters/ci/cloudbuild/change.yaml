name: goldgate-change
description: Gates pull requests that change prompts, tool definitions, goldens or suites.
serviceAccount: projects/${PROJECT}/serviceAccounts/goldgate-build@${PROJECT}.iam.gserviceaccount.com
filename: @BUILD@
repositoryEventConfig:
  repository: ${REPOSITORY}
  pullRequest:
    branch: ^${BRANCH}$
    # A build runs the pull request's code with your secrets, so an outsider's waits for a `/gcbrun` comment.
    commentControl: COMMENTS_ENABLED_FOR_EXTERNAL_CONTRIBUTORS_ONLY
substitutions:
  _MAIN_BRANCH: "${BRANCH}"
# Add the code of your application, if the suites call it.
includedFiles:
@WATCHED@
