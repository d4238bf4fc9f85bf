# Every field of a job file. These jobs never run, and nothing is sent to these channels.
calendars:
  - name: workdays
    weekdays: [mon, tue, wed, thu, fri]
    holidays: [2020-01-01, 2020-10-01..2020-10-07]
    extra_days: [2020-10-10]
channels:
  - {name: hook, default: true, webhook: {url: "http://127.0.0.1:9/a", secret: words, headers: {X-Team: data}}}
  - {name: chat, slack: {url: "http://127.0.0.1:9/b"}}
  - {name: ding, dingtalk: {url: "http://127.0.0.1:9/c", secret: words}}
  - {name: wecom, wecom: {url: "http://127.0.0.1:9/d"}}
  - {name: feishu, feishu: {url: "http://127.0.0.1:9/e", secret: words}}
  - name: mail
    email: {smtp: "smtps://127.0.0.1:9", username: jobs, password: words, from: a@example.com, to: [b@example.com]}
jobs:
  - name: 对账
    app: books
    description: Closes the day.
    labels: {team: data}
    paused: true
    cron: "0 30 2 L * ?"
    timezone: Asia/Shanghai
    starts: 2020-01-01
    ends: 2099-12-31
    calendar: workdays
    spread: 5m
    handler: close
    shards: 4
    shard_params: "0=north,3=south"
    params: {day: "${triggerTime}", ratio: 0.30000000000000004, tags: [a, null, true]}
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
    alert: {to: [], no_success_for: 26h}
  - name: report
    paused: true
    every: 1.5s
    on_event: ready
    after: {any: [对账]}
    shards: all
    env: {PORT: "8080", KEY: "${env:KEY}"}
    workdir: /srv
    stdin: "one\ntwo\n"
    user: reports
    fetch: {url: "http://127.0.0.1:9/tool", sha256: e3b0c44298fc1c149afbf4c8996fb92427ae41e4649b934ca495991b7852b855}
    steps:
      - command: ./report.sh "$SCHED_SCHEDULED_AT"
      - command: [sleep, "1"]
      - script: {interpreter: python3, source: "print(1)\n"}
      - http: {url: "http://127.0.0.1:9/done", method: POST, headers: {X-Team: data}, body: "{}"}
  - {name: resident, paused: true, delay: 0s, command: ./serve, after: [report], history: none, route: sticky}
  - {name: launch, paused: true, at: "2099-03-01T09:00:00Z", http: {url: "${env:BASE}/launch"}, misfire: all}
  - {name: unix, paused: true, cron: "*/5 9-17 * * 1-5", timezone: "+05:30", script: {interpreter: sh, source: date}, misfire: skip}
  - {name: average, handler: h, route: average, shards: 2, shard_params: [a, b], overlap: skip}
  - {name: odevity, handler: h, route: odevity, shards: 2, shard_params: {1: b}, overlap: replace}
  - {name: rotate, handler: h, route: rotate, timeout: 1s, on_timeout: fail}
  - {name: random, handler: h, route: random}
  - {name: first, handler: h, route: first}
  - {name: last, handler: h, route: last}
  - {name: least-used, handler: h, route: least_used}
  - {name: least-recent, handler: h, route: least_recent}
