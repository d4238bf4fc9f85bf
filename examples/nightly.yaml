# A nightly workflow: two extracts run side by side, a report waits for both, and a clean-up follows it.
#
#   schedctl apply -f examples/nightly.yaml
#   schedctl job trigger nightly          # to see it now; otherwise it fires at 02:30 on working days
#   schedctl run list
defaults:
  timezone: Europe/Berlin
  labels: {workflow: nightly}
  timeout: 10m
  retry: {max: 2, backoff: 30s}

calendars:
  - name: working-days
    weekdays: [mon, tue, wed, thu, fri]
    holidays: [2027-12-24, 2027-12-31]

jobs:
  - name: nightly
    description: Names the day's batch, which both extracts get among their params
    cron: "30 2 * * *"
    calendar: working-days
    script:
      source: |
        echo "return {\"batch\": \"${SCHED_SCHEDULED_AT%%T*}\"}" > "$SCHED_CONTROL"

  - name: extract-orders
    description: One shard for each region. A shard that is retried or moved goes on from its last page
    after: [nightly]
    shards: 3
    shard_params: [north, south, west]
    script:
      interpreter: sh -eu
      source: |
        for page in $(seq "$(( ${SCHED_CHECKPOINT:-0} + 1 ))" 3); do
          echo "extracted page $page of the $SCHED_SHARD_PARAM orders"
          echo "checkpoint $page" > "$SCHED_CONTROL"
          echo "progress $page 3" > "$SCHED_CONTROL"
        done

  - name: extract-customers
    after: [nightly]
    command: |
      echo 'return {"customers": 1200}' > "$SCHED_CONTROL"

  - name: report
    description: Runs once, when both extracts have succeeded for the same instant
    after: [extract-orders, extract-customers]
    steps:
      - command: |
          echo 'return {"pages": 12}' > "$SCHED_CONTROL"
      - command: echo "published the report with $SCHED_PARAMS"

  - name: clean-up
    after: [report]
    command: echo "removed the working files of $SCHED_SCHEDULED_AT"
