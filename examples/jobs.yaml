# Sharded jobs that fire every few seconds. `schedd dev --sample` applies them.
jobs:
  - name: file-backup
    description: Four shards, one for each type of file
    cron: "*/5 * * * * ?"
    shards: 4
    shard_params: [text, image, radio, video]
    command: echo "backed up $SCHED_SHARD_PARAM files for $SCHED_SCHEDULED_AT"

  - name: backup-report
    description: Runs once after each backup in which all four shards succeeded
    after: [file-backup]
    command: echo "the backup for $SCHED_SCHEDULED_AT is complete"

  - name: order-sync
    description: Two shards that split the orders between them
    every: 2s
    shards: 2
    command: echo "synced the orders whose id % $SCHED_SHARDS is $SCHED_SHARD"
