# Retrains a classifier on Vertex AI every Monday, on a spot TPU, if the photos have changed.
# Check the project with `tpuline doctor`, try one run with `tpuline run --on vertex`, and then
# create the schedule with `tpuline schedule apply`. This has not run on Google Cloud.
name: weekly
task: classification
preset: finetune
data:
  source: gs://my-bucket/photos
train:
  batch_size: 256
gate:
  min: 0.8
cloud:
  project: my-project
  region: us-central1
  bucket: gs://my-bucket
  accelerator: v5e-8
  spot: true
  max_cost_usd: 25
  service_account: tpuline@my-project.iam.gserviceaccount.com
  labels: {team: vision}
deploy: {min_replicas: 1, max_replicas: 2}  # An endpoint, paid for all month.
keep: {runs: 10, versions: 5}
schedule:
  cron: "0 3 * * 1"
  timezone: Europe/Berlin
notify:
  email: [ml@example.com]
  webhook: true
