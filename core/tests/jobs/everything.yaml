defaults:
  namespace: shop
  timezone: Asia/Shanghai
calendars:
  - name: workdays
    weekdays: [mon, tue, wed, thu, fri]
    holidays: [2027-01-01, 2027-10-01..2027-10-07]
    extra_days: [2027-10-09]
channels:
  - {name: hook, webhook: {url: "https://example.com/a", secret: s3cret, headers: {Authorization: s3cret}}}
  - {name: chat, default: true, slack: {url: "https://example.com/s3cret"}}
  - {name: ding, dingtalk: {url: "https://example.com/s3cret", secret: s3cret}}
  - {name: wecom, wecom: {url: "https://example.com/s3cret"}}
  - {name: feishu, feishu: {url: "https://example.com/s3cret"}}
  - name: mail
    email: {smtp: "smtps://example.com", username: jobs, password: s3cret, from: a@example.com, to: [b@example.com]}
jobs:
  - name: 对账
    app: books
    description: Closes the day.
    labels: {team: data, version: 1.10}
    paused: false
    cron: "0 30 2 ? * MON-SAT"
    starts: 2027-01-01
    ends: 2030-12-31
    calendar: workdays
    spread: 5m
    handler: close
    shards: 4
    shard_params: "0=north,3=south"
    params: {day: "${triggerTime}", limit: 10, ratio: 0.30000000000000004, tags: [a, null, true], id: 007}
    route: round_robin
    requires: {disk: ssd}
    resources: {cpu: 0.5, memory: 512MiB}
    priority: -3
    overlap: allow
    max_runs: 7
    misfire: if_time
    misfire_after: 1m
    start_within: 1h30m
    retry: {max: 3, backoff: 10s, max_backoff: 5m, until_next_fire: true}
    timeout: 20m
    on_timeout: pause
    failover: false
    on_lease_loss: continue
    history: failures
    alert: {to: [mail], no_success_for: 26h}
  - name: report
    every: 1.5s
    on_event: ready
    after: {any: [对账]}
    shards: all
    env: {TOKEN: s3cret, PORT: 8080}
    workdir: /srv
    stdin: "one\ntwo\n"
    user: reports
    fetch: {url: "https://me:s3cret@example.com/t?key=s3cret", sha256: e3b0c44298fc1c149afbf4c8996fb92427ae41e4649b934ca495991b7852b855}
    steps:
      - command: ./report.sh "$SCHED_SCHEDULED_AT"
      - command: [sleep, 1.0]
      - script:
          interpreter: python3
          source: |
            for line in range(2):
                print(line)
      - http: {url: "https://example.com/done", method: POST, headers: {Authorization: s3cret}, body: "{}"}
  - {name: resident, delay: 0s, command: true, after: [report]}
  - {name: launch, at: 2031-03-01 09:00, http: {url: "${env:BASE}/launch"}}
