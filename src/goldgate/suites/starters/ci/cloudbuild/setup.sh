#!/bin/bash
# Creates what Goldgate's builds need in a Google Cloud project. It is safe to repeat. From the repository's root:
#
#   bash .cloudbuild/goldgate/setup.sh projects/PROJECT/locations/REGION/connections/CONNECTION/repositories/NAME
#
# That is a repository that you have linked to Cloud Build. Set BRANCH if its main branch is not `main`.
# A secret that Secret Manager lacks is taken from the environment variable of the same name.
set -euo pipefail

if [[ ! ${1:-} =~ ^projects/([a-z][a-z0-9-]+)/locations/([a-z0-9-]+)/connections/[[:alnum:]_.-]+/repositories/[[:alnum:]_.-]+$ ]]; then
  echo "Name the linked repository: projects/PROJECT_ID/locations/REGION/connections/CONNECTION/repositories/NAME" >&2
  exit 1
fi
REPOSITORY=$1 PROJECT=${BASH_REMATCH[1]} REGION=${BASH_REMATCH[2]} BRANCH=${BRANCH:-main}
export CLOUDSDK_CORE_PROJECT=$PROJECT
here=$(dirname "$0")
build=goldgate-build@$PROJECT.iam.gserviceaccount.com
scheduler=goldgate-scheduler@$PROJECT.iam.gserviceaccount.com
bucket=gs://$PROJECT-goldgate
dataset=$(sed -n 's/^ *_DATASET: *"*\([[:alnum:]_]*\).*/\1/p' @BUILD@)
secrets=$(sed -n 's|^[^#]*/secrets/\([^/]*\)/versions/.*|\1|p' @BUILD@)
filled=$(mktemp)
trap 'rm -f "$filled"' EXIT

exists() { "$@" > /dev/null 2>&1; }
grant() { gcloud "${@:3}" --member="serviceAccount:$1" --role="roles/$2" > /dev/null; }
fill() {
  sed -e "s|\${PROJECT}|$PROJECT|g; s|\${REGION}|$REGION|g; s|\${REPOSITORY}|$REPOSITORY|g" \
    -e "s|\${BRANCH}|$BRANCH|g; s|\${TRIGGER}|${TRIGGER:-}|g" "$here/$1" > "$filled"
}

gcloud services enable {bigquery,cloudbuild,cloudscheduler,iam,monitoring,secretmanager,storage}.googleapis.com

for name in $secrets; do
  if ! exists gcloud secrets describe "$name"; then
    printf %s "${!name:?Secret Manager has no secret $name. Export its value as $name, and run this again.}" > "$filled"
    gcloud secrets create "$name" --data-file="$filled"
  fi
done
for account in "$build" "$scheduler"; do
  exists gcloud iam service-accounts describe "$account" || gcloud iam service-accounts create "${account%@*}"
done
exists gcloud storage buckets describe "$bucket" ||
  gcloud storage buckets create "$bucket" --location="$REGION" --uniform-bucket-level-access --public-access-prevention
GOOGLE_CLOUD_PROJECT=$PROJECT GOLDGATE_BIGQUERY_DATASET=$dataset goldgate bigquery init

# The least roles that the build needs, each on the narrowest resource that takes it.
for role in logging.logWriter bigquery.jobUser monitoring.metricWriter; do
  grant "$build" "$role" projects add-iam-policy-binding "$PROJECT" --condition=None
done
if @USES_VERTEX@; then # whether a suite calls Vertex AI
  gcloud services enable aiplatform.googleapis.com
  grant "$build" aiplatform.user projects add-iam-policy-binding "$PROJECT" --condition=None
fi
for name in $secrets; do
  grant "$build" secretmanager.secretAccessor secrets add-iam-policy-binding "$name"
done
for role in storage.objectCreator storage.objectViewer; do # so it can add a report, and never replace one
  grant "$build" "$role" storage buckets add-iam-policy-binding "$bucket"
done
bq --project_id="$PROJECT" query --nouse_legacy_sql \
  "GRANT \`roles/bigquery.dataEditor\` ON SCHEMA \`$PROJECT.$dataset\` TO 'serviceAccount:$build'"

# The scheduler only starts builds.
grant "$scheduler" cloudbuild.builds.editor projects add-iam-policy-binding "$PROJECT" --condition=None
grant "$scheduler" iam.serviceAccountUser iam service-accounts add-iam-policy-binding "$build"

for trigger in change weekly baseline; do
  fill "$trigger.yaml"
  gcloud builds triggers import --region="$REGION" --source="$filled" > /dev/null
done

# gcloud cannot read a job from a file, so it goes to the API.
TRIGGER=$(gcloud builds triggers describe goldgate-weekly --region="$REGION" --format='value(id)')
fill schedule.json
method=POST url=https://cloudscheduler.googleapis.com/v1/projects/$PROJECT/locations/$REGION/jobs
if exists gcloud scheduler jobs describe goldgate-weekly --location="$REGION"; then
  method=PATCH url="$url/goldgate-weekly?updateMask=description,schedule,timeZone,httpTarget"
fi
printf 'Authorization: Bearer %s\n' "$(gcloud auth print-access-token)" |
  curl --silent --show-error --fail-with-body --request "$method" --header @- \
    --header "Content-Type: application/json" --data "@$filled" "$url"

echo "Done. Once these files are on $BRANCH, record the first baseline. Until then, every gate fails with no verdict."
echo "  gcloud builds triggers run goldgate-baseline --project=$PROJECT --region=$REGION --branch=$BRANCH"
