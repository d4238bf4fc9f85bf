# Prometheus rules for the health of a schedd cluster. They assume that its nodes are scraped as `job="schedd"`.
# Every node reports the same jobs and runs, so those rules take the highest value and never the sum.
groups:
  - name: schedd
    rules:
      - alert: ScheddNodeDown
        expr: up{job="schedd"} == 0
        for: 2m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} does not answer. `schedctl cluster status` shows whether a quorum is left."
      - alert: ScheddNoLeader
        expr: max(schedd_raft_is_leader) == 0 or absent(schedd_raft_is_leader)
        for: 30s
        labels: {severity: critical}
        annotations:
          summary: Nothing fires, because no node leads. Bring a majority of the nodes up and in touch.
      - alert: ScheddLeaderUnstable
        expr: max(increase(schedd_raft_leader_changes_total[15m])) > 5
        labels: {severity: warning}
        annotations:
          summary: The leader keeps changing. Look for a slow disk, a starved CPU or a lossy network.
      - alert: ScheddClockInDoubt
        expr: schedd_clock_trusted == 0
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} does not trust its clock, and fires nothing. Check its time service."
      - alert: ScheddFiringHeld
        expr: max(schedd_firing_held) == 1
        for: 15m
        labels: {severity: critical}
        annotations:
          summary: The cluster was restored, and waits for `schedctl cluster release`.
      - alert: ScheddFiringBehind
        expr: min(schedd_fire_overdue_seconds) > 30
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: An instant has been due for {{ $value | humanizeDuration }} without a verdict.
      - alert: ScheddRunsStartLate
        expr: max(histogram_quantile(0.99, rate(schedd_lateness_seconds_bucket[10m]))) > 5
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: One run in a hundred starts over 5 s late. Compare `schedd_slots_busy` with `schedd_slots`.
      - alert: ScheddRunWaitsLong
        expr: max(schedd_longest_wait_seconds) > 900
        labels: {severity: warning}
        annotations:
          summary: A run has waited 15 minutes. `schedctl run list --state waiting` says what for.
      - alert: ScheddInstantsMissed
        expr: max(increase(schedd_runs_total{state="missed"}[15m])) > 0
        labels: {severity: warning}
        annotations:
          summary: Instants were missed. `schedctl run list --state missed` lists them.
      - alert: ScheddJobsFailing
        expr: max(schedd_jobs_failing) > 0
        for: 30m
        labels: {severity: warning}
        annotations:
          summary: "{{ $value }} jobs have failed or missed since they last succeeded."
      - alert: ScheddHistoryIncomplete
        expr: schedd_history_gaps > 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} cannot fetch the history that it lacks. See its log."
